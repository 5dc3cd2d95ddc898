"""`python -m hookhost`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working directory first, and a cloned repository must not choose what runs.
    # It stays if hookhost itself is installed there, since our dependencies are there too.
    if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]

    from ._cli.main import main

    main()
