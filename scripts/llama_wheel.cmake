# Set-up has CMake include this file when pip compiles llama-cpp-python. That package always asks
# for llama.cpp's library of command-line helpers, which takes half of the compile and which nothing
# loads. A plain variable hides the cached option that the package sets.
set(LLAMA_BUILD_COMMON OFF)
