//! Memory sampling, from the sources that every host has.

use std::fs;

use rprofd_tests::{memory::mitos_rows, *};

const PRODUCT: &str = "memory/product.c";
const OBJECTS: &str = "memory/objects.cpp";
const TIMER: &str = "--memory --memory-source timer";

/// Samples the memory accesses of `target` until there are enough to compare the shares of its objects.
fn sample(target: &Running) -> Report {
    let session = Session::attach(target.pid(), TIMER);
    session.until("there are enough samples", |report| report.memory.samples >= 1000);
    session.stop().report()
}

fn start_product(flags: &str, arguments: &str) -> Running {
    let mut command = std::process::Command::new(compile(PRODUCT, flags));
    Running::ready(command.env("OMP_NUM_THREADS", "2").args(arguments.split(' ')))
}

fn launch(options: &str, arguments: &str) -> Outcome {
    let words =
        format!("run {options} -- env OMP_NUM_THREADS=2 {} {arguments}", compile(PRODUCT, "-fopenmp").display());
    rprofctl(&words, &[]).succeeded()
}

#[track_caller]
fn expect_strided(report: &Report) {
    let (memory, first) = (&report.memory, &report.memory.objects[0]);
    assert_eq!(
        (first.name.as_str(), first.element.as_str(), first.lines[0].file_and_line()),
        ("b", "double", line_of(PRODUCT, "// strided"))
    );
    assert!(memory.share("b") > 0.4 && memory.threads.len() > 1 && first.mean_latency_cycles.is_none(), "{memory:#?}");
}

#[test]
fn faults_give_each_first_touch_between_two_points() {
    // A page faults when it is first touched, and again if it is touched while the kernel moves it to compact memory.
    // The product reads every page of `b` all the time, so `b` can take many such faults. A first touch is therefore
    // known by its line, which is the one that first writes the matrix.
    let matrices =
        [("*a = malloc", "a[index] = "), ("*b = malloc", "b[index] = "), ("*c = malloc", "c[i * n + j] = sum")];
    let first_touches = |memory: &memory::Memory| {
        matrices.map(|(allocation, first_write)| {
            // A matrix is known by its allocation site, because on a slow host its first samples are reported before
            // the daemon has found its variable.
            let (site, line) = (line_of(PRODUCT, allocation), line_of(PRODUCT, first_write));
            let lines = memory.objects.iter().filter(|object| object.site == site).flat_map(|object| &object.lines);
            lines.filter(|one| one.file_and_line() == line).map(|one| one.samples).sum::<u64>()
        })
    };
    let all = launch("--memory --memory-source faults", "512 8").report().memory;
    // A matrix spans 513 pages, of which a few may move just as they are written. With huge pages there are fewer faults.
    assert!(all.source == "faults" && first_touches(&all).iter().all(|count| (1..=520).contains(count)), "{all:#?}");
    assert_eq!(all.object("c").lines[0].file_and_line(), line_of(PRODUCT, "c[i * n + j] = sum"));
    let part = launch("--memory --memory-source faults --between by_columns..free", "512").report().memory;
    assert!(matches!(first_touches(&part), [0, 0, product] if product > 0), "{part:#?}");
}

#[test]
fn a_chase_of_pointers_has_its_nodes_and_without_optimisation_its_line() {
    let line = line_of("memory/chase.c", "// the chase");
    let report = sample(&Running::start(compile("memory/chase.c", ""), ""));
    let first = &report.memory.objects[0];
    assert!(report.memory.resolved_share_of_accesses() > 0.95 && !report.warns("addresses_lost"), "{report:#?}");
    assert!(first.kind != "stack" && first.lines[0].file_and_line() == line, "{first:#?}");
    // This build takes the address from the stack each time, and the load overwrites it.
    let report = sample(&Running::start(compile("memory/chase.c", "-O0"), ""));
    assert!(report.warns("addresses_lost") && 2 * report.memory.unresolved > report.memory.samples);
    assert_eq!(report.memory.lines[0].file_and_line(), line);
}

#[test]
fn the_time_of_a_page_fault_goes_to_the_access_that_caused_it() {
    let memory = sample(&Running::start(compile("memory/scratch.c", ""), "")).memory;
    let first = &memory.objects[0];
    assert_eq!(first.site, line_of("memory/scratch.c", "// the block"), "{memory:#?}");
    assert_eq!(first.lines[0].file_and_line(), line_of("memory/scratch.c", "// the first touch"));
    // The time of `munmap` belongs to no access.
    assert!(2 * first.in_page_faults > first.samples && memory.without_access > 0, "{memory:#?}");
}

#[test]
fn only_unoptimised_code_on_the_stack_gets_the_advice_to_optimise() {
    for (flags, is_advised) in [("-fno-omit-frame-pointer", false), ("-O0", true)] {
        let report = record_answers(&mut Running::start(compile(OBJECTS, flags), ""), TIMER, &["stack"; 2]).report();
        assert_eq!((report.memory.objects[0].kind.as_str(), report.warns("mostly_stack")), ("stack", is_advised));
    }
}

#[test]
fn auto_takes_what_doctor_finds_and_a_source_that_is_lacking_is_refused() {
    let target = Running::start(compile("memory/counters.c", ""), "");
    let attach = |options: &str| rprofctl(&format!("attach {} --memory -d 0.1s {options}", target.pid()), &[]);
    let (chosen, doctor) = (attach("").succeeded().report().memory.source, rprofctl("doctor", &[]).stdout);
    assert!(doctor.contains(&if chosen == "timer" {
        "neither PEBS nor IBS".to_owned()
    } else {
        format!("uses {chosen}")
    }));
    // No processor has both.
    let other = if chosen == "pebs" { "ibs" } else { "pebs" };
    attach(&format!("--memory-source {other}")).expect_error(&format!("cannot sample with {other}"));
    assert_eq!(attach("--array a=1:8:0").status, Some(2));
}

mod slow {
    use super::*;

    #[test]
    fn the_strided_matrix_is_named_however_the_product_was_built() {
        for flags in ["-fopenmp -O0", "-fopenmp -gdwarf-4", "-fopenmp -gsplit-dwarf"] {
            let target = start_product(flags, "1024 0");
            let session = Session::attach(target.pid(), TIMER);
            session.until(&format!("`b` is named with {flags}"), |report| report.memory.share("b") > 0.0);
            session.stop();
        }
        assert_eq!(sample(&start_product("-fopenmp -g0", "1024 0")).memory.objects[0].kind, "mapping");
    }

    #[test]
    fn kokkos_views_go_by_their_labels() {
        for options in ["", "--kokkos"] {
            let mut target = Running::start(compile_with_kokkos("memory/views.cpp", ""), "");
            let session = Session::attach(target.pid(), &format!("{TIMER} {options}"));
            let has = |name: &'static str| {
                move |report: &Report| report.memory.objects.iter().any(|one| one.name == name && one.kind == "view")
            };
            session.until("the older View is named", has("older"));
            target.tell("");
            session.until("the newer View is named", has("newer"));
        }
    }

    #[test]
    fn a_flood_of_allocations_is_given_up_and_variables_still_name_blocks() {
        let mut target = Running::start(compile(OBJECTS, ""), "");
        let report = record_answers(&mut target, TIMER, &["churn", "members"]).report();
        assert!(report.warning("allocations_dropped").contains("overhead budget"));
        assert!(report.memory.object("model.weights").samples > 0);
    }
}

mod timing {
    use super::*;

    #[test]
    fn a_launched_product_names_the_strided_matrix_and_gives_memaxes_its_folder() {
        let outcome = launch(TIMER, "");
        let report = outcome.report();
        expect_strided(&report);
        assert_eq!(report.memory.object("b").site, line_of(PRODUCT, "the strided one"));
        assert!(outcome.stdout.starts_with("6142\n") && report.memory.sharing.is_empty());

        let rows = mitos_rows(&outcome);
        assert_eq!(rows.len() as u64, report.memory.samples - report.memory.unresolved);
        let of_b = || rows.iter().filter(|row| row["variable"] == "b");
        let number =
            |row: &std::collections::BTreeMap<String, String>, column: &str| row[column].parse::<u64>().unwrap();
        let bases: std::collections::BTreeSet<u64> =
            of_b().map(|row| number(row, "addr") - 8 * number(row, "xidx")).collect();
        assert!(bases.len() == 1 && of_b().all(|row| number(row, "xidx") < 1 << 20 && number(row, "ip") > 0));
        assert!(rows.iter().all(|row| row.len() == 19 && row["level"] == "??" && row["latency"] == "0"));
        let read = |name: &str| fs::read_to_string(outcome.folder.path().join("out").join(name)).unwrap();
        assert_eq!(
            read(&format!("src/{}", of_b().next_back().unwrap()["source"])),
            fs::read_to_string(source(PRODUCT)).unwrap()
        );
        assert!(
            rows.iter().all(|row| read("hardware.xml").contains(&format!(r#"type="PU" os_index="{}""#, row["cpu"])))
        );

        let (table, topology) = (read("llnl/data/samples.out"), read("llnl/hardware.xml"));
        let columns =
            ["variable", "source", "line", "time", "latency", "dataSource", "cpu", "index", "xidx", "yidx", "zidx"];
        assert_eq!(
            (table.lines().next().unwrap(), table.lines().count()),
            (columns.join(",").as_str(), rows.len() + 1)
        );
        for (row, line) in rows.iter().zip(table.lines().skip(1)).filter(|(row, _)| row["variable"] == "b") {
            let field = |column| match column {
                "dataSource" => "0",
                "index" => row["xidx"].as_str(),
                _ => row[column].as_str(),
            };
            assert_eq!(line, columns.map(field).join(","));
            assert!(topology.contains(&format!(r#"<CPU id="{}"/>"#, row["cpu"])));
        }
        assert_eq!(read("llnl/src/product.c"), read("src/product.c"));
    }

    #[test]
    fn an_attached_product_names_the_strided_matrix_until_the_stride_is_fixed() {
        let before = sample(&start_product("-fopenmp", "1024 0"));
        expect_strided(&before);
        let after = sample(&start_product("-fopenmp", "1024 0 transposed"));
        assert!(after.memory.share("b") < before.memory.share("b") / 2.0, "{after:#?}");
        assert_eq!(after.memory.lines[0].file_and_line(), line_of(PRODUCT, "// in order"));
    }

    #[test]
    fn false_sharing_is_told_from_true_and_from_none() {
        for (flags, expected) in
            [("", Some("false")), ("-DPLAIN", Some("false")), ("-DPADDED", None), ("-DSAME", Some("true"))]
        {
            let memory = sample(&Running::start(compile("memory/counters.c", flags), "")).memory;
            let found: Vec<_> = memory.sharing.iter().map(|line| (line.kind.as_str(), line.object.as_str())).collect();
            assert_eq!(found, Vec::from_iter(expected.map(|kind| (kind, "counters"))), "{flags}: {memory:#?}");
            assert!(memory.object("counters").samples > 0);
        }
    }

    #[test]
    fn each_kind_of_data_has_its_name() {
        let mut target = Running::start(compile(OBJECTS, ""), "");
        let outcome = record_answers(&mut target, TIMER, &["global", "members", "stack", "reuse", "declare", "secret"]);
        let memory = outcome.report().memory;
        let grid = memory.object("grid");
        assert_eq!(
            (grid.kind.as_str(), grid.element.as_str(), &grid.dimensions[..]),
            ("global", "float", &[64, 32, 32][..])
        );
        assert_eq!(["model.weights", "model.rows[]"].map(|name| &memory.object(name).element), ["int", "int"]);
        let [first, second, third] = ["// first", "// second", "// third"]
            .map(|text| memory.share(&format!("heap at {}", line_of(OBJECTS, text))));
        assert!(0.0 < first && first < second && third > 0.0, "{memory:#?}");
        assert_eq!(memory.object("[stack of the main thread]").kind, "stack");
        assert_eq!(memory.object("=field, \"one\"").dimensions, [512, 128]);

        let rows = mitos_rows(&outcome);
        let base = target.ask_numbers("nothing")[0] as u64;
        let declared: Vec<_> = rows.iter().filter(|row| row["variable"] == "_=field; 'one'").collect();
        let at = |row: &&std::collections::BTreeMap<_, String>| {
            ["addr", "xidx", "yidx"].map(|column| row[column].parse::<u64>().unwrap())
        };
        assert!(
            !declared.is_empty()
                && declared.iter().map(at).all(|[address, x, y]| x < 128 && address == base + 4 * (128 * y + x))
        );

        let named = record_answers(&mut target, &format!("{TIMER} --array mine={base:#x}:4:256x256"), &["secret"])
            .report()
            .memory;
        assert_eq!((named.objects[0].name.as_str(), named.objects[0].kind.as_str()), ("mine", "array"));
    }
}
