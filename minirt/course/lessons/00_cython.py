# %% [markdown]
# # 0. Twenty lines of Cython
#
# In this course you write the kernels of a neural network, one idea at a time, until they run a trained model at a good
# share of what your processor can do. Lessons 11 to 17 do the same for a GPU, and need none. Each lesson asks you to
# predict a number, to measure it, and to explain the difference. Do write the prediction down: a wrong one teaches more
# than none.
#
# Python takes tens of nanoseconds for one addition, since each number is an object whose type it must look up. A
# processor core can do a thousand additions in that time. *Cython* is Python's syntax with C's types. It is translated
# into C and compiled, so a loop over floats becomes a few machine instructions.
#
# Open `00_cython.pyx` beside this notebook. Its first two functions show nearly all that the course needs:
#
# - `cdef float total` declares a C variable. `Py_ssize_t` is the integer type for sizes and indices.
# - `def` makes a function that Python can call. `cdef` makes one for C alone, and `noexcept` says that it raises
#   nothing.
# - `const float* x` is a *pointer*: the address of a float in memory. `x[i]` is the float that lies `i` places further
#   on, and `x + i` is its address. `const` promises not to write through it. Angle brackets convert a value to another
#   type.
# - `nogil` says that a function touches no Python object. Python lets only one thread run at a time, the holder of its
#   *global interpreter lock*. Code that needs no lock can run on all cores at once.
#
# A pointer knows where an array starts, and nothing else: not its shape, and not its end.

# %%
import numpy as np
from workbench import grids, mark, run_apart

index = np.arange(-2, 10)[None]
title = "memory around an array of 6 floats (blue), and the pointer's name for each place"
grids({title: np.where((index >= 0) & (index < 6), 1, 0)}, {title: np.char.mod("x[%d]", index)})

# %% [markdown]
# `minirt.build` compiles the file and imports it. The first call takes a few seconds, and later ones find the result in
# a cache. `run_apart` runs some code in another Python, for a reason that you are about to see.
#
# Python's `print` needs the lock, so the function uses C's `printf`, in which `%zd` stands for an index and `%f` for a
# float.

# %%
START = """
import minirt, numpy as np
module = minirt.build("00_cython.pyx")
x = np.arange(6, dtype=np.float32)
"""
run_apart(START + "print(module.total(x, 6))")

# %% [markdown]
# ## Predict
#
# The array has six elements. What happens if you ask for the total of seven? And of a trillion?
#
# ## Measure

# %%
run_apart(START + "print(module.total(x, 7))")

# %%
run_apart(START + "print(module.total(x, 10**12))")

# %% [markdown]
# ## Explain
#
# Seven gives no error. It adds whatever lies behind the array, which is often zero or tiny, so the answer may even look
# right. That is the worst kind of bug.
#
# The operating system hands out memory in *pages* of a few thousand bytes, and stops a program only when it touches a
# page that it does not own. That is a *segmentation fault*, and it takes the whole process down, with any notebook in
# it.
#
# To find a crash, start from the two clues above. Python's `-X faulthandler` names the line of Python that made the
# call: line 5. The last `printf` tells how far the loop had come. That index is far beyond six, so the mistake happened
# long before the crash did. Print the indices and the sizes just before a suspect access, and compare them by eye.
#
# ## Your turn
#
# Finish `square_each`, and run the next cell, or `minirt grade . 0` in a terminal. The marking compiles your file,
# tries it on awkward sizes, and shows the smallest case that fails, with anything that your code printed on it. Try
# that now: leave out the last element on purpose, and print the count.

# %%
mark(0)

# %% [markdown]
# ## Read next
#
# [Cython's basic tutorial](https://cython.readthedocs.io/en/latest/src/tutorial/cython_tutorial.html), and [the
# primitives](primitives.md) that the next lessons use.
