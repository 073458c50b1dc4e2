"""Every command's environment and arguments pass here on their way into the jail."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netjail.host.jail_files import JailFiles
from netjail.policy.proxy import Proxies


class Entrance(NamedTuple):
    proxies: Proxies
    files: JailFiles
    own_variables: Mapping[str, str]  # those of --user, for git, and where the jail's CA is

    def cleaned(self, environment: Mapping[str, str], arguments: Sequence[str]) -> dict[str, str]:
        """Raises SetupError if an argument holds a secret, or the jail has lost its workspace."""
        self.files.check_workspace()
        cleaned = self.files.secrets.kept_out_of(self.proxies.scrubbed(environment), arguments)
        return self.files.with_usable_tmpdir(cleaned) | dict(self.own_variables)
