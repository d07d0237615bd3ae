//! Addresses, mistakes in forms, and the keyboard.
