"""Shuffles a column of text by key to stock `penstock recv` processes, in one call.

Usage: shuffle_column.py FILE URL CONSUMERS

The column is the file's lines, laid out as an Arrow array, and each line is its own key. This
listens on URL, prints it with its real port, and exits once the consumers have everything:

    python3 shuffle_column.py LICENSE-MIT tcp://127.0.0.1:7000 2 &
    penstock recv --from tcp://127.0.0.1:7000 --index 0 > first &
    penstock recv --from tcp://127.0.0.1:7000 --index 1 > second
"""

import sys

import numpy as np
from binding import KEY_STRING, ROUTE_KEY, Column, Node, Writer

NEWLINE = ord("\n")


def main(path: str, url: str, consumers: int) -> None:
    text = np.fromfile(path, np.uint8)
    if text.size > 0 and text[-1] != NEWLINE:
        text = np.append(text, np.uint8(NEWLINE))
    offsets = np.append(0, np.flatnonzero(text == NEWLINE) + 1)
    lines = Column.with_offsets(text, offsets)
    keys = Column.with_offsets(text[text != NEWLINE], offsets - np.arange(offsets.size))

    # `penstock recv` reads the edge that is named "lines".
    with Node(listen=url) as node, Writer(node, "lines", ROUTE_KEY, consumers) as writer:
        print(node.url(), flush=True)
        writer.write(lines, KEY_STRING, keys)
        writer.finish()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
