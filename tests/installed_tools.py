"""The part of an installed pip and npm that holds their default hosts, with the lab's in it."""


def install_tools(prefix, domain="example.com"):
    """Returns the folder to put on PATH."""
    sources = {
        "lib/python3.11/site-packages/pip/_internal/models/index.py": (
            f'PyPI = PackageIndex("https://index.{domain}/", file_storage_domain="files.{domain}")'
        ),
        "lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions/definitions.js": (
            f"new Definition('registry', {{\n  default: 'https://registry.{domain}/',\n}})"
        ),
    }
    for path, text in sources.items():
        (prefix / path).parent.mkdir(parents=True)
        (prefix / path).write_text(text)
    return str(prefix / "bin")
