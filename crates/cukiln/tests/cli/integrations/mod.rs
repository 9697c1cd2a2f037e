//! cukiln inside other build tools.
