cmake_minimum_required(VERSION 3.16)
project(classify C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(Anabranch REQUIRED IMPORTED_TARGET anabranch)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE PkgConfig::Anabranch)
