/* Makes one raw system call on x86-64 and prints "ok" or its error's name.
 * Usage: system_call 64|x32|32 NUMBER A B C */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define X32_BIT 0x40000000

int main(int count, char **words) {
    long value[4] = {0}, result;
    for (int i = 0; i < 4 && i + 2 < count; i++)
        value[i] = strtol(words[i + 2], NULL, 0);
    if (strcmp(words[1], "x32") == 0)
        value[0] |= X32_BIT;

    if (strcmp(words[1], "32") == 0)
        __asm__ volatile("int $0x80" : "=a"(result)
                         : "a"(value[0]), "b"(value[1]), "c"(value[2]), "d"(value[3])
                         : "r8", "r9", "r10", "r11", "memory");
    else
        __asm__ volatile("syscall" : "=a"(result)
                         : "a"(value[0]), "D"(value[1]), "S"(value[2]), "d"(value[3])
                         : "rcx", "r11", "memory");
    puts((int)result < 0 ? strerrorname_np(-(int)result) : "ok");
}
