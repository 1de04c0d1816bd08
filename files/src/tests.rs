use std::fs;
use std::path::{Path, PathBuf};

use rowcall_common::Code;
use rowcall_common::archive::{Engine, RowJson};
use rowcall_common::schema::{Column, Order, TableName};
use rowcall_common::value::{Kind, Value};

use super::*;

fn header() -> Header {
    let (declared_type, base_type, repertoire) = Default::default();
    let column = Column {
        name: "id".into(),
        declared_type,
        base_type,
        repertoire,
        kind: Kind::Int,
        nullable: false,
        order: Order::Natural,
    };
    let table = TableName { schema: "..".into(), name: "a/b".into() };
    Header::new(table, Engine { engine: "PostgreSQL".into(), mode: None }, 1, vec![column])
}

fn claim(run: &str, epoch: &str) -> Claim {
    Claim { run: run.into(), slot: 1, epoch: epoch.into() }
}

fn add(shelf: &mut Shelf, name: &str, claim: &Claim) -> rowcall_common::Result<()> {
    let (header, mut row) = (header(), Vec::new());
    Value::Int(7).encode(&mut row);
    let part = shelf.write(Part { file: name.into(), ..Part::default() }, &RowJson::new(&header.columns), &[&row])?;
    shelf.publish(&part, claim)
}

fn only_shelf(folder: &Path) -> PathBuf {
    let [name] = &Shelf::all(folder).unwrap()[..] else { panic!("not one shelf") };
    folder.join(name)
}

#[test]
fn a_later_attempt_or_run_fences_an_earlier_one() {
    let folder = tempfile::tempdir().unwrap();
    let open = |claim: &Claim| Shelf::claim(folder.path(), "origin", &header(), claim);
    let (first, second) = (claim("1", "a"), claim("1", "b"));
    let (mut stale, mut live) = (open(&first).unwrap(), open(&second).unwrap());
    assert_eq!(add(&mut stale, "x", &first).unwrap_err().code, Code::Busy);
    add(&mut live, "y", &second).unwrap();
    open(&Claim { slot: 2, ..claim("2", "c") }).unwrap();
    assert_eq!(add(&mut live, "z", &second).unwrap_err().code, Code::Conflict);
    assert_eq!(open(&first).err().unwrap().code, Code::Conflict);
    assert_eq!(fs::read_dir(only_shelf(folder.path())).unwrap().count(), 2);
}

#[test]
fn any_cut_or_changed_byte_that_would_lose_or_alter_a_row_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let mut shelf = Shelf::claim(folder.path(), "origin", &header(), &claim("1", "a")).unwrap();
    ["x", "y"].iter().for_each(|name| add(&mut shelf, name, &claim("1", "a")).unwrap());
    let path = only_shelf(folder.path());
    let verify = || Shelf::open(path.clone()).and_then(|shelf| shelf.verify());
    verify().unwrap();
    let mut random = fastrand::Rng::with_seed(8);
    for file in ["manifest.jsonl", "y.jsonl.gz"].map(|name| path.join(name)) {
        let whole = fs::read(&file).unwrap();
        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] ^= random.u8(1..);
            for damaged in [&whole[..place], &changed] {
                fs::write(&file, damaged).unwrap();
                assert!(verify().is_err(), "{} at {place}", file.display());
            }
        }
        fs::write(&file, whole).unwrap();
    }
}

#[test]
fn a_line_torn_by_a_crash_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Shelf::claim(folder.path(), "origin", &header(), &claim("1", "a")).unwrap();
    add(&mut open(), "x", &claim("1", "a")).unwrap();
    let manifest = only_shelf(folder.path()).join("manifest.jsonl");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + r#"{"part":{"fi"#).unwrap();
    add(&mut open(), "y", &claim("1", "a")).unwrap();
    assert_eq!(Shelf::open(only_shelf(folder.path())).unwrap().parts().len(), 2);
}

#[test]
fn a_containers_own_disk_and_an_empty_dir_do_not_last() {
    let mounts = "1 0 0:1 / / rw - overlay overlay rw\n\
        2 1 8:1 /var/lib/kubelet/pods/x/volumes/kubernetes.io~empty-dir/tmp /tmp rw - ext4 /dev/sda1 rw\n\
        3 1 0:9 / /my\\040archive rw shared:1 - nfs4 server:/ rw\n";
    let kinds =
        ["/srv", "/tmp/a", "/my archive/a", "/my archives"].map(|path| place::fleeting(mounts, Path::new(path)));
    assert_eq!(kinds, [Some("overlay"), Some("an emptyDir volume"), None, Some("overlay")]);
}

#[test]
fn a_client_cannot_leave_the_root() {
    let root = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(root.path().parent().unwrap(), root.path().join("out")).unwrap();
    let access = Access { root: Some(root.path().into()), is_the_users_own: false };
    assert!(access.resolve("a/b").unwrap().ends_with("a/b"));
    assert!(["/srv", "../x", "a/../../x", "out/x"].iter().all(|folder| access.resolve(folder).is_err()));
    assert!(Access::default().resolve("a").is_err());
}
