//! Who may replace a file, and who may use its successor.

use std::fs;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use polyblas_snapshot::ErrorKind;

use crate::support::{
    Scratch, assert_fails, child_path, report_of, rerun, save_generation, whole_generation,
};

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let scratch = Scratch::new();
    save_generation(&scratch.path, 1).unwrap();
    set_mode(&scratch.path, 0o444);
    assert_fails(save_generation(&scratch.path, 2), ErrorKind::Io(PermissionDenied), "read-only");
    assert_eq!(whole_generation(&scratch.path), 1);
    assert!(scratch.litter().is_empty());
}

const USER: u32 = 4001;
const OTHER_USER: u32 = 4002;
const OWN_GROUP: u32 = 5001;
const TEAM: u32 = 5002;
const OTHER_TEAM: u32 = 5003;

#[test]
#[ignore = "needs root"]
fn a_file_keeps_its_group_or_is_not_replaced() {
    let Some(path) = child_path() else {
        let scratch = Scratch::new();
        set_mode(scratch.folder.path(), 0o777);
        assert_eq!(report_of(&mut rerun(&[], &scratch.path)), "done\n");
        return assert!(scratch.litter().is_empty());
    };
    // Saves generation 2 as `saver` over a file with this owner, group and mode, and gives those of the new file.
    let replace = |saver: u32, (owner, group, mode)| {
        _ = fs::remove_file(&path);
        save_generation(&path, 1).unwrap();
        chown(&path, Some(owner), Some(group)).unwrap();
        set_mode(&path, mode);
        // SAFETY: it takes no pointer.
        let act_as = |user| assert_eq!(unsafe { libc::seteuid(user) }, 0);
        act_as(saver);
        let saved = save_generation(&path, 2);
        act_as(0);
        assert_eq!(whole_generation(&path), if saved.is_ok() { 2 } else { 1 });
        let new = fs::metadata(&path).unwrap();
        saved.map(|()| (new.uid(), new.gid(), new.mode() & 0o777))
    };
    // SAFETY: the list has the one group that its length says.
    assert_eq!(unsafe { [libc::setgroups(1, &TEAM), libc::setegid(OWN_GROUP)] }, [0, 0]);

    assert_eq!(replace(0, (USER, OTHER_TEAM, 0o640)).unwrap(), (USER, OTHER_TEAM, 0o640));
    assert_eq!(replace(USER, (USER, TEAM, 0o640)).unwrap(), (USER, TEAM, 0o640));
    assert_eq!(replace(USER, (OTHER_USER, TEAM, 0o660)).unwrap(), (USER, TEAM, 0o660));
    assert_eq!(replace(USER, (USER, OTHER_TEAM, 0o644)).unwrap(), (USER, OWN_GROUP, 0o644));
    let denied = ErrorKind::Io(PermissionDenied);
    assert_fails(replace(USER, (USER, OTHER_TEAM, 0o640)), denied, "group, 5003");
    assert_fails(replace(USER, (OTHER_USER, TEAM, 0o644)), denied, "read-only");
    eprintln!("done");
}
