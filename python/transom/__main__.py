import sys

from transom._cli import main

sys.exit(main())
