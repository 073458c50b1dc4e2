# The Hugging Face Hub: models and data sets, without Spaces or inference.
# Sources: https://huggingface.co/.well-known/meta.json; docs/xet/auth.md in huggingface/hub-docs.
allow:
  # These accept uploads, to the account of whichever token is sent.
  - https://huggingface.co
  - https://hf.co
  - https://cas-server.xethub.hf.co
  - https://cas-server.xethub-eu.hf.co  # not in those sources

  # Large files. Treat the Xet hosts as accepting uploads too.
  - https://transfer.xethub.hf.co
  - https://transfer.xethub-eu.hf.co
  - https://cas-bridge.xethub.hf.co  # not in those sources, but the Hub redirects to it
  - https://cdn-lfs.hf.co
  - https://cdn-lfs-us-1.hf.co
  - https://cdn-lfs-eu-1.hf.co

  # The content delivery network, by region.
  - https://aws.cdn.hf.co
  - https://us.aws.cdn.hf.co
  - https://us-east-1.aws.cdn.hf.co
  - https://us-west-2.aws.cdn.hf.co
  - https://eu-west-3.aws.cdn.hf.co
  - https://ap-southeast-1.aws.cdn.hf.co
  - https://us.gcp.cdn.hf.co
  - https://us-east1.us.gcp.cdn.hf.co
  - https://us-central1.us.gcp.cdn.hf.co
  - https://us-west4.us.gcp.cdn.hf.co
  - https://europe-west4.us.gcp.cdn.hf.co
  - https://asia-southeast1.us.gcp.cdn.hf.co
