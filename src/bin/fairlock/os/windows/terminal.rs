//! The console.

use windows_sys::Win32::System::Console::{
    ENABLE_VIRTUAL_TERMINAL_PROCESSING, GetConsoleMode, GetStdHandle, STD_ERROR_HANDLE, STD_OUTPUT_HANDLE,
    SetConsoleMode,
};

/// Has it act on the sequences for colours and the live line.
pub(super) fn allow_escapes() {
    for stream in [STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
        let mut mode = 0;
        // SAFETY: the calls check the handle, and the only pointer is to `mode`.
        unsafe {
            let handle = GetStdHandle(stream);
            if GetConsoleMode(handle, &mut mode) != 0 {
                SetConsoleMode(handle, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
            }
        }
    }
}

/// A console has no foreground.
pub fn is_ours() -> bool {
    true
}

/// There is no asking.
pub fn is_writable() -> bool {
    true
}
