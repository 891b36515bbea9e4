#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/ranges.h>

namespace shale {

// A failure of the machine, of a library or of the calling code. The program exits with status 1.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

// A fault in what the user gave us. The message names the file, the place in it and the remedy; the status is 2.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace shale
