/* Usage: fetch HOST PORT. Prints the response to GET /. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    if (argc != 3 || getaddrinfo(argv[1], argv[2], &hints, &found) != 0) return 1;
    int server = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(server, found->ai_addr, found->ai_addrlen) != 0) return 1;
    dprintf(server, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", argv[1]);
    char response[4096] = "";
    if (recv(server, response, sizeof response - 1, MSG_WAITALL) < 0) return 1;
    fputs(response, stdout);
    return strncmp(response, "HTTP/1.1 200 ", 13) != 0;
}
