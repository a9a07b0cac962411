#pragma once

#include <string_view>

/// At file scope: puts the file at `path` into the program, and defines `std::string_view name()` for its bytes.
// NOLINTBEGIN(modernize-avoid-c-arrays,bugprone-macro-parentheses): their size is only known to the linker.
#define HVD_EMBED_FILE(name, path)                                                                                   \
  asm(".pushsection .rodata\n.globl hvd_" #name "_begin, hvd_" #name "_end\n.hidden hvd_" #name "_begin, hvd_" #name \
      "_end\nhvd_" #name "_begin:\n.incbin \"" path "\"\nhvd_" #name "_end:\n.popsection");                          \
  extern "C" [[gnu::visibility("hidden")]] const char hvd_##name##_begin[];                                          \
  extern "C" [[gnu::visibility("hidden")]] const char hvd_##name##_end[];                                            \
  static std::string_view name() { return {hvd_##name##_begin, hvd_##name##_end}; }
// NOLINTEND(modernize-avoid-c-arrays,bugprone-macro-parentheses)
