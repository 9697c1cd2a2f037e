// Finds a program's data files, with the interface of Bazel's runfiles library.
#pragma once

#include <sys/stat.h>

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#ifndef BAZEL_CURRENT_REPOSITORY
#define BAZEL_CURRENT_REPOSITORY ""
#endif

namespace rules_cc {
namespace cc {
namespace runfiles {

class Runfiles {
 public:
  static Runfiles* Create(const std::string& argv0, std::string* error = nullptr) {
    for (const std::string& directory : {argv0 + ".runfiles", Variable("RUNFILES_DIR"), Variable("TEST_SRCDIR")}) {
      struct stat status;
      if (stat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) return new Runfiles(directory);
    }
    if (error) *error = "cannot find the runfiles of " + argv0;
    return nullptr;
  }
  static Runfiles* Create(const std::string& argv0, const std::string&, std::string* error = nullptr) {
    return Create(argv0, error);
  }
  static Runfiles* CreateForTest(std::string* error = nullptr) { return Create("", error); }
  static Runfiles* CreateForTest(const std::string&, std::string* error = nullptr) { return Create("", error); }

  std::string Rlocation(const std::string& path, const std::string& = "") const {
    return path.empty() || path[0] == '/' ? path : variables_[0].second + "/" + path;
  }
  const std::vector<std::pair<std::string, std::string>>& EnvVars() const { return variables_; }

 private:
  explicit Runfiles(const std::string& directory) : variables_(1, {"RUNFILES_DIR", directory}) {}

  static std::string Variable(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

  std::vector<std::pair<std::string, std::string>> variables_;
};

}  // namespace runfiles
}  // namespace cc
}  // namespace rules_cc

namespace bazel {
namespace tools {
namespace cpp {
namespace runfiles {
using ::rules_cc::cc::runfiles::Runfiles;
}
}  // namespace cpp
}  // namespace tools
}  // namespace bazel
