"""python -m nnframe.run exp.yaml"""

import sys

from nnframe.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
