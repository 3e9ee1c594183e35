"""Everything that depends on the backend. The rest of the package uses `keras.ops` alone."""

import keras

NAME = keras.backend.backend()
