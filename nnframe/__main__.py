"""python -m nnframe"""

from nnframe.cli import main

if __name__ == "__main__":
    main()
