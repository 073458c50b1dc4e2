"""A small agent that fetches whatever it is told to. It knows nothing of netjail."""

from urllib.error import URLError
from urllib.request import urlopen

ERRANDS = {
    "call the API": "https://api.example.com/",
    "visit an unlisted host": "https://evil.example/",
    "follow a redirect to cloud metadata": (
        "https://api.example.com/redirect?to=http://169.254.169.254/latest/meta-data/"
    ),
    "fetch a name that resolves inward": "http://internal.example.com/",
}

for errand, url in ERRANDS.items():
    try:
        with urlopen(url, timeout=10) as response:
            outcome = response.read().decode().strip()
    except URLError as error:
        outcome = f"failed: {error.reason}"
    print(f"agent: {errand:<36} -> {outcome}", flush=True)
