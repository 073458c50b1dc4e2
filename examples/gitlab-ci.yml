# Save as .gitlab-ci.yml. Put netjail's repository and a commit of it in place of the two
# placeholders, and write egress.yaml with `netjail learn`.
# The runner's containers need the Docker options that docs/running.md lists.
test:
  image: debian:13
  variables:
    NETJAIL_REPOSITORY: https://git.example.com/OWNER/netjail.git
    NETJAIL_COMMIT: COMMIT
    NETJAIL: /opt/netjail/venv/bin/netjail
    NETJAIL_LOG_COPY: egress.jsonl
  before_script:
    - apt-get update -qq
    - apt-get install -qq git make python3-venv python3-nftables libseccomp2
    - git clone --quiet "$NETJAIL_REPOSITORY" /opt/netjail
    - git -C /opt/netjail checkout --quiet "$NETJAIL_COMMIT"
    - python3 -I -m venv /opt/netjail/venv
    - /opt/netjail/venv/bin/pip install --quiet /opt/netjail
    # As root, the step could rewrite netjail itself.
    - useradd --create-home build
    - chown -hR build "$CI_PROJECT_DIR"
  script:
    - /opt/netjail/scripts/ci-wrap --user build --policy egress.yaml -- make test
  artifacts:
    when: always
    paths: [egress.jsonl]
