//! `install` checks a pack before it changes anything.

use std::fs;
use std::io::{Cursor, Read, Write};

use tenon_tests::{Sandbox, failure, printed, with_mix};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

/// A pack in which one entry is replaced, added or, with no contents, left out.
fn altered(pack: &[u8], name: &str, contents: Option<&[u8]>) -> Vec<u8> {
    let mut old = ZipArchive::new(Cursor::new(pack)).unwrap();
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for index in 0..old.len() {
        let entry = old.by_index(index).unwrap();
        if entry.name().unwrap() != name {
            new.raw_copy_file(entry).unwrap();
        }
    }
    if let Some(contents) = contents {
        new.start_file(name, SimpleFileOptions::default()).unwrap();
        new.write_all(contents).unwrap();
    }
    new.finish().unwrap().into_inner()
}

fn pack() -> Vec<u8> {
    let author = with_mix("", "", "", "");
    printed(author.tenon().args(["plugin", "pack", "mix"]));
    fs::read(author.path("mix.pack")).unwrap()
}

fn install(user: &Sandbox, pack: &[u8]) -> assert_cmd::Command {
    let mut command = user.tenon();
    command.args(["plugin", "install"]).arg(user.write("given.pack", pack));
    command
}

#[test]
fn a_bad_pack_leaves_the_old_version_whole() {
    let (user, pack) = (Sandbox::default(), pack());
    printed(&mut install(&user, &pack));
    let state = || printed(user.tenon().args(["plugin", "info", "mix"]));
    let (before, mut flipped) = (state(), pack.clone());
    flipped[pack.len() / 2] ^= 1;
    let label = |json: &str| altered(&pack, "tenon-pack.json", Some(json.as_bytes()));
    for (bad, expected) in [
        (pack[..pack.len() / 2].to_vec(), "is cut short"),
        (flipped, "libmix.so"),
        (altered(&pack, "../../escaped", Some(b"x")), "is not a plain file"),
        (altered(&pack, "libmix.so", None), "its library is missing"),
        (altered(&pack, "libmix.so", Some(b"text")), "not a library that loads"),
        (altered(&pack, "plugin.toml", Some(b"[plugn]")), "did you mean `plugin`"),
        (label(r#"{"format": 2}"#), "its format is 2"),
        (label(r#"{"format": 1, "platform": "vax-vms"}"#), "it is for \"vax-vms\""),
    ] {
        let error = failure(&mut install(&user, &bad));
        assert!(error.contains("given.pack") && error.contains(expected), "{error}");
        assert_eq!(state(), before);
    }
}

#[test]
fn a_new_version_replaces_the_old_and_what_an_interrupted_install_left() {
    let (user, pack) = (Sandbox::default(), pack());
    printed(&mut install(&user, &pack));
    user.write("plugins/mix/version-cut/plugin.toml", "[plu");
    assert!(printed(user.tenon().args(["plugin", "info", "mix"])).contains("mix 1.0.0"));

    let mut manifest = String::new();
    let mut archive = ZipArchive::new(Cursor::new(&pack)).unwrap();
    archive.by_name("plugin.toml").unwrap().read_to_string(&mut manifest).unwrap();
    let newer = manifest.replace("1.0.0", "2.0.0");
    printed(&mut install(&user, &altered(&pack, "plugin.toml", Some(newer.as_bytes()))));
    assert!(printed(user.tenon().args(["plugin", "info", "mix"])).contains("mix 2.0.0"));
    let entries = fs::read_dir(user.path("plugins/mix")).unwrap();
    assert_eq!(entries.filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 1);
}

#[test]
fn only_what_a_pack_installed_is_removed() {
    let user = Sandbox::default();
    let own = user.write("plugins/mine/plugin.toml", "");
    for name in ["mine", "..", "absent"] {
        let error = failure(user.tenon().args(["plugin", "remove", name]));
        assert!(error.contains("no pack installed it"), "{error}");
    }
    assert!(own.exists());
}
