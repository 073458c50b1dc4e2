# Save as .gitlab-ci.yml. Put netjail's repository and a commit of it in place of the two
# placeholders, and write egress.yaml with `netjail learn`. If the job installs with pip or npm, put
# `presets: ["pip:min_age=3d"]` or npm's in it first: then it can download, and cannot publish. To let
# it fetch from your GitLab and not push, give it the rule {host: git.example.com, service: git}.
#
# Under the Docker executor a jail can start only with this in the runner's config.toml:
#
#   [runners.docker]
#   privileged = true
#
# That gives every job root on the runner's machine, so use one that serves a single job.
# docs/ci.md has the reason, and a set-up that needs no privilege.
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
    # As root, a step could rewrite netjail itself.
    - useradd --create-home build
    - chown -hR build "$CI_PROJECT_DIR"
  script:
    - jail=$(/opt/netjail/scripts/ci-wrap --start --user build --policy egress.yaml)
    - eval "$jail"
    # Not in after_script, which has a shell of its own and cannot fail the job.
    - trap '/opt/netjail/scripts/ci-wrap --stop || exit $?' EXIT
    - $NETJAIL exec "$NETJAIL_JAIL" -- make dependencies
    - $NETJAIL exec "$NETJAIL_JAIL" -- make test
  artifacts:
    when: always
    paths: [egress.jsonl]
