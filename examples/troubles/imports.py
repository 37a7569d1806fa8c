"""Does next to no work, so nearly all of its time goes to its imports."""

import numpy
import numpy.testing

numpy.testing.assert_equal(numpy.arange(4).sum(), 6)
