"""How the jail's programs are told which certificate authorities to trust."""

AUTHORITY_FILE = "/run/netjail/ca.pem"  # the jail's CA, as the jail sees it
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "DENO_CERT",
)
CA_VARIABLES = (*BUNDLE_VARIABLES, "SSL_CERT_DIR")
