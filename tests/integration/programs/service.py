"""Where the server under test lives, and its neighbour."""

from pathlib import Path

from tests.lab import SPARE

NAME = "service.example.com"
ADDRESS = SPARE.v4
OTHER_NAME = "neighbour.example.com"
OTHER_ADDRESS = "93.184.215.41"
NAMES = (NAME, OTHER_NAME)
SSH_PORT = 2222

SAMPLES = Path(__file__).with_name("samples")
