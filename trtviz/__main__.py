import sys

from trtviz.cli.main import main

sys.exit(main())
