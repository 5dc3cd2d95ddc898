"""`python -m hookhost`."""

import sys

if __name__ == "__main__":
    # `-m` puts the working directory first, and a cloned repository must not choose what runs.
    if not sys.flags.safe_path:
        del sys.path[0]

    from ._cli.main import main

    main()
