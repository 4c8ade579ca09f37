from typing import Annotated, Any

import typer

from parity.cli import options as flags


@flags.with_options(flags.WORKERS)
def command(
    list_ep: Annotated[bool, typer.Option("--list-ep", help="Only list the native providers.")] = False,
    list_device: Annotated[bool, typer.Option("--list-device", help="Only list the native devices.")] = False,
    json_file: flags.JsonFile = None,
    **options: Any,
) -> None:
    """Show this machine's browsers, adapters and providers, and how to mend what is missing."""
    from parity.checker import Checker, engine_of
    from parity.cli.console import progress, show
    from parity.report import machine
    from parity.report.sections import findings_section
    from parity.workflows.shipping import doctor
    from parity.workflows.suites.settings import with_settings

    only_lists = list_ep or list_device
    with progress() as tell, Checker(progress=tell, **with_settings(options)) as checker:
        found = (doctor.list_providers if only_lists else doctor.examine)(engine_of(checker))
    lists = [*(machine.provider_lines(found) if list_ep else ()), *(machine.device_lines(found) if list_device else ())]
    show(found, [*lists, *findings_section(found.findings)] if only_lists else machine.lines(found), json_file)
    raise typer.Exit(found.exit_code)
