"""The entry point. Exit status 2 is invalid input and 3 a back-end fault; one line names the cause.

This module imports only the standard library, so that a missing dependency is reported likewise.
"""

import sys

from odonet_ros.cli.signals import interrupt_on_signals
from odonet_ros.errors import BackendError, InputError, summarise_error


def main(arguments: list[str] | None = None) -> int:
    """Run a subcommand and return its exit status, which is 128 + N after signal N."""
    with interrupt_on_signals() as signal_numbers:
        status = _run_and_report_errors(sys.argv[1:] if arguments is None else arguments)
    return 128 + signal_numbers[0] if signal_numbers else status


def _run_and_report_errors(arguments: list[str]) -> int:
    try:
        from odonet_ros.cli.commands import run_command

        return run_command(arguments)
    except KeyboardInterrupt:
        return 130
    except BackendError as error:
        status, message = 3, str(error)
    except (InputError, OSError) as error:
        status, message = 2, str(error)
    except MemoryError:  # uncaught, its status would be 1, which means an unmet --require
        status, message = 2, "out of memory; use a smaller input or fewer --jobs"
    except ImportError as error:
        hint = "pip install its list from requirements/; `odonet doctor` checks the others"
        status, message = 2, f"missing dependency: {summarise_error(error)}; {hint}"
    print(f"error: {message}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
