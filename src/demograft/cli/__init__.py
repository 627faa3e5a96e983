"""The `demograft` command. Commands import their work when they run, so `--help` is quick."""

import typer

from demograft.base.errors import exit_on_mistake
from demograft.base.progress import show_log
from demograft.cli import data, policies, projects

app = typer.Typer(
    help="From imperfect demonstrations of a MuJoCo task to a policy better than the demonstrator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# `--demos A B C` reaches `init` as one option value and two further arguments.
app.command(context_settings={"allow_extra_args": True})(projects.init)
for command in (
    data.audit, data.load, data.augment, data.score, policies.train, policies.evaluate,
    policies.record, policies.import_policy, policies.check_env, data.video, data.export,
    projects.report, projects.compare, projects.reproduce, projects.upgrade,
):  # fmt: skip
    app.command()(command)


def main() -> None:
    show_log()
    with exit_on_mistake():
        app(prog_name="demograft")
