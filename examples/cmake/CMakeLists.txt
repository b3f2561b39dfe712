# An ahead-of-time Halide pipeline that runs on Maar. With `pip install halide`:
#   cmake -B build -DCMAKE_PREFIX_PATH="$(maar config --prefix)"
#   cmake --build build && build/app
cmake_minimum_required(VERSION 3.18)
project(app CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(Maar 0.1 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

execute_process(
  COMMAND ${Python3_EXECUTABLE} -c "import halide; print(halide.install_dir())"
  OUTPUT_VARIABLE halide_dir OUTPUT_STRIP_TRAILING_WHITESPACE)

add_custom_command(
  OUTPUT square.h square.o runtime.o
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
  DEPENDS generate.py)

add_executable(app main.cpp square.h square.o runtime.o)
target_include_directories(app PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${halide_dir}/include)
target_link_libraries(app PRIVATE Maar::maar)
