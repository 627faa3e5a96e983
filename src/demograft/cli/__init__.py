"""The `demograft` command. Commands import their work when they run, so `--help` is quick."""

import io
import sys

import typer

from demograft.base.errors import DemograftError, exit_on_mistake
from demograft.base.progress import show_log
from demograft.cli import augmenting, curation, data, policies, projects, rendering, teleoperation

app = typer.Typer(
    help="From one demonstration of a simulated task to a dataset with cameras, and a policy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# `--demos A B C` reaches `init` as one option value and two further arguments.
app.command(context_settings={"allow_extra_args": True})(projects.init)
for listing in (curation.select, rendering.video):  # and so do `--drop 3 7` and `--episodes 3 7`
    app.command(context_settings={"allow_extra_args": True})(listing)
for command in (
    teleoperation.teleop, data.audit, data.load, augmenting.augment, rendering.render,
    data.score, policies.train, policies.evaluate,
    policies.record, policies.import_policy, policies.export_policy,
    policies.check_env, curation.episodes, data.export,
    projects.run, projects.experiments, projects.report, projects.compare,
    projects.reproduce, projects.upgrade,
):  # fmt: skip
    app.command()(command)


def main() -> None:
    # A file's name need not be valid UTF-8. Standard error escapes such bytes already.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    show_log()
    with exit_on_mistake():
        try:
            app(prog_name="demograft")
        except UnicodeEncodeError as error:  # from a library that takes only UTF-8 names
            if error.encoding != "utf-8":
                raise
            raise DemograftError(
                f"{error.object[:300]}: this name is not valid UTF-8, which it has to be here. "
                "Rename the file or folder."
            ) from error
