//! All of the command's calls to the system, under names that are the same on each.
//!
//! | System | Modules |
//! |---|---|
//! | Linux | `unix`, `linux` |
//! | macOS, and Linux with the feature `portable`, where that code is tested | `unix`, `posix`, `portable` |
//! | Windows | `windows`, `portable` |

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod portable;
#[cfg(all(portable, unix))]
mod posix;
pub mod screen;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(not(portable))]
pub use self::linux::*;
#[cfg(portable)]
pub use self::portable::*;
#[cfg(all(portable, unix))]
pub use self::posix::*;
#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
