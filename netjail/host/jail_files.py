"""All that one run does about files: before the jail starts, while it runs, and after."""

import os
from collections.abc import Callable, Mapping

from netjail.host import unix_sockets
from netjail.host.files.ceiling import view_of
from netjail.host.files.guarded_files import GuardedFiles
from netjail.host.files.protected_paths import ProtectedPaths
from netjail.host.files.reach import Reach
from netjail.host.files.watching import watch
from netjail.host.jail_handle import JailHandle
from netjail.host.secrets import Secrets
from netjail.jail.messages import Access, Layer
from netjail.linux.caller import code_search_paths
from netjail.policy.plan import Plan
from netjail.text import printable


class JailFiles:
    def __init__(
        self,
        plan: Plan,
        environment: Mapping[str, str],
        ids: tuple[int, int],
        say: Callable[[str], None],
    ) -> None:
        self._say = say
        self.secrets = Secrets(plan.secrets, {**os.environ, **environment})
        self.sockets = list(map(unix_sockets.find_listed, plan.unix_sockets))
        user = Reach(ids[0], can_lift_covers=plan.nested_sandboxes)
        self.view = view_of(plan, environment, user, self.secrets.files, self.sockets)
        self.view.check_writable_paths()
        self.view.make_folders(gid=ids[1])
        self.in_run = self.view.kept_in_run(environment)
        self.guarded = GuardedFiles(self.view.reach, say)
        for path in plan.policy_files:
            self.guarded.add(path, "policy")

    def settle(self) -> list[Layer]:
        """Call once the logs exist. Whatever changes after this is noticed."""
        self._protected = ProtectedPaths(self.view, self._say)
        self._links = self.view.search_links()
        of_the_view = *self.view.warnings, *self.in_run.warnings(), *self._links.warnings
        for warning in *self.secrets.warnings, *of_the_view:
            self._say(f"warning: {warning}")
        return self.view.layers()

    def warn_of_search_paths(self) -> None:
        """For a jail that waits for `exec`, which loads code anew each time, outside the jail."""
        reach = self.view.reach
        for name, folders in code_search_paths().items():
            for folder in map(os.path.abspath, folders):
                can_make_it = not os.path.exists(folder) and reach.can_redirect(folder)
                if reach.can_write(folder) or can_make_it:
                    self._say(
                        f"warning: the jail can write to {printable(folder)}, and exec and stop "
                        f"load code from there; set {name} inside the jail, with: env {name}=..."
                    )

    def with_usable_tmpdir(self, environment: dict[str, str]) -> dict[str, str]:
        folder, layout = environment.get("TMPDIR"), self.view.layout
        if folder and layout.access_at(os.path.realpath(folder)) != Access.WRITE:
            return environment | {"TMPDIR": "/tmp"}
        return environment

    async def watch(self, jail: JailHandle) -> None:
        """Runs until it is cancelled. Raises SetupError if something cannot be covered."""
        await watch([self.guarded, self._protected], jail)

    def finish(self) -> list[str]:
        """Why files cannot be trusted, now that the run is over."""
        watchers = (self.guarded, self._protected, self._links)
        return [complaint for each in watchers if (complaint := each.finish())]
