# An ahead-of-time Halide pipeline that runs on Maar. With `pip install halide`:
#   cmake -B build -DCMAKE_PREFIX_PATH="$(maar config --prefix)"
#   cmake --build build && build/app
cmake_minimum_required(VERSION 3.28)
project(app CXX)
set(CMAKE_CXX_STANDARD 17)
set(GPU vulkan CACHE STRING "Halide's features for the GPU: vulkan or cuda, and any others")

find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Halide REQUIRED COMPONENTS Python)
find_package(Maar 0.1 REQUIRED)

add_halide_generator(generator SOURCES generator.py)
add_halide_library(square FROM generator FEATURES ${GPU})
maar_serve_halide(square)

add_executable(app main.cpp)
target_link_libraries(app PRIVATE square)
