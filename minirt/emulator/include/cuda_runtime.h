// emulator.h, which goes before every file, has what a kernel takes from this header.
#pragma once
