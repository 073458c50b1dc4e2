# The OpenAI API.
# Source: src/openai/_client.py in openai/openai-python.
allow:
  # Accepts uploads, to the account of whichever key is sent.
  - https://api.openai.com
