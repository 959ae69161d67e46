"""Size limits of the language. Each limit is far above real use, and is checked before any work."""

#: Characters in one belief: room for a weighted sum of a thousand columns.
MAX_BELIEF_LENGTH = 20_000

#: Characters in a support or a family's text form, which may list many values.
MAX_LIST_LENGTH = 1_000_000

#: Levels of an expression tree. Every walk of a tree, pickling included, stays inside Python's stack.
MAX_DEPTH = 64

#: Brackets and operators open at once while reading. A level of the tree can need one of each.
MAX_NESTING = 2 * MAX_DEPTH

#: Statistics inside one another. Evaluating a level evaluates the levels inside it several times.
MAX_STATISTIC_DEPTH = 4

#: Beliefs in one call. A Newton step costs the cube of their number.
MAX_BELIEFS = 2_000

#: Quantities in a model. Each element of a vector and each distinct call counts as one.
MAX_QUANTITIES = 20_000

#: Free hyperparameters of a model. A step of its fit evaluates the model once for each.
MAX_HYPERPARAMETERS = 200

#: Values in a finite set. An integer range is stored as its ends, so this does not bound it.
MAX_POINTS = 5_000_000

#: Floats cannot distinguish consecutive integers from this value upward.
MAX_INTEGER = 2**53
