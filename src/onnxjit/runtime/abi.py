"""The contract between the runtime and generated code.

`entry(context)` returns 0 or a status. The context is an array of 64-bit words that ends in slots, each an
address and a size in bytes. When a slot is too small, the code calls `grow(slot, size, bytes to keep)`.
"""

# Words of the context
STATUS = 0
THREADS = 1
SEED = 2
ENTRY = 3
PARALLEL = 4  # the thread pool's function
GROW = 5  # a Python function, as are HOST and TIMER
WEIGHTS = 6
STOP = 7  # the address of a word that ends loops when it is not 0
FLUSH_DENORMALS = 8
STAGE = 9  # the number of the stage that is running
OPERATIONS, TRAFFIC = 10, 11  # of that stage, for profiles
HOST = 12  # serves host steps (see `host`), or 0
TIMER = 13  # stands in for PARALLEL while a profile is taken, or 0
CALL_PYTHON = 14  # the native function that calls those three
CHECK_SIGNALS = 15  # the native function with which loops notice Ctrl-C, or 0
TICK = 16  # when it last looked
VALUES = 17  # what a message's {} stand for
MAX_VALUES = 64
SLOTS = VALUES + MAX_VALUES

# Slots. The inputs follow these two, then the outputs, then the program's own memory.
INPUT_SHAPES = 0
OUTPUT_SHAPES = 1
FIRST_ARRAY = 2

# Statuses. Those from FIRST_MESSAGE on number the program's messages.
OUT_OF_MEMORY = 1
STOPPED = 2  # by the STOP word, or by an exception in Python
FIRST_MESSAGE = 3

MAX_THREADS = 1024
