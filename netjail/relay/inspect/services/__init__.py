"""The relay's side of `netjail.services`: it hands them bytes, and acts on what they say."""
