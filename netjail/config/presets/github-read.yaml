# GitHub, to read only: fetching, the API's queries, archives, raw files and release downloads.
# To write, add a rule with the service git or github and its keys. See docs/services.md.
# Left out: web pages, SSH, the hosts of LFS objects, Packages and the Actions services.
# Source: the hosts of the preset github.
allow:
  - {host: "https://github.com", service: git}
  - {host: "https://api.github.com", service: github}

  # These serve what anyone has published.
  - {host: "https://codeload.github.com", methods: [GET, HEAD]}
  - {host: "https://release-assets.githubusercontent.com", methods: [GET, HEAD]}
  - {host: "https://raw.githubusercontent.com", methods: [GET, HEAD]}
  - {host: "https://objects.githubusercontent.com", methods: [GET, HEAD]}
