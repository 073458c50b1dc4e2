# GitHub: git over HTTPS, the API, archives, raw files and release downloads.
# Left out: SSH, Git LFS, Packages, the Actions services and release uploads.
# Source: data/reusables/actions/runner-essential-communications.md in github/docs.
# The preset github-read accepts no uploads.
allow:
  # These accept uploads (pushes, gists, comments), to the account of whichever token is sent.
  - https://github.com
  - https://api.github.com

  # These serve what anyone has published.
  - https://codeload.github.com
  - https://release-assets.githubusercontent.com
  - https://raw.githubusercontent.com  # not in that source
  - https://objects.githubusercontent.com
