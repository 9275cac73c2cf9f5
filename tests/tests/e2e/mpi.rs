//! Whole MPI jobs.

use std::process::Command;

use rprofd_tests::*;

fn job(options: &str) -> Running {
    let mut words = MPIRUN.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args(["-n", "8"]).arg(compile_with_kokkos("hydro/hydro.cpp", "")).args(options.split(' '));
    Running::spawn(command.env("OMP_NUM_THREADS", "2").env("OMP_WAIT_POLICY", "passive"))
}

fn energy(output: &str) -> &str {
    output
        .lines()
        .find(|line| line.starts_with("Final origin energy"))
        .unwrap_or_else(|| panic!("no energy in {output}"))
}

#[test]
fn run_names_the_rank_that_has_more_to_do() {
    let program = compile("processes/ranks.c", "$(mpicc --showme:compile) $(mpicc --showme:link)");
    let outcome = rprofctl(
        &format!("run --trace *_rank --trace MPI_Allreduce -- {MPIRUN} -n 4"),
        &[program.to_str().unwrap(), "20"],
    );
    let trace = outcome.succeeded().report().trace;
    trace.expect_counts(&[("heavy_rank", 20), ("light_rank", 60), ("MPI_Allreduce", 80)]);
    let ranks = trace.span("heavy_rank").ranks.as_ref().unwrap();
    assert_eq!((ranks.max_rank, ranks.min_ns, ranks.imbalance.round()), (1, 0, 300.0));
}

mod slow {
    use super::*;

    #[test]
    fn eight_ranks_attached_in_mid_run_end_with_the_same_energy() {
        let options = "-i 600 -s 24 -p";
        let alone = job(options).rest();
        let mut target = job(options);
        assert!(target.line().starts_with("cycle = 1,"));
        // With an equal share of the CPUs, the daemon might not reach the last rank before the job ends.
        let attach =
            format!("attach {} --children --kokkos --trace Calc* --trace Simulate --loops --sample", target.pid());
        let mut command = Command::new("nice");
        let session = Session::with(command.args(["-n", "-10"]).arg(binary("rprofctl")).args(attach.split(' ')));
        assert_eq!(energy(&target.rest()), energy(&alone));
        assert!(target.finish().success());

        let outcome = session.finish().succeeded();
        let report = outcome.report();
        let mut ranks: Vec<u32> = report.processes.iter().filter_map(|process| process.rank).collect();
        ranks.sort_unstable();
        assert_eq!(ranks, [0, 1, 2, 3, 4, 5, 6, 7]);
        report.trace.expect_path(&["Cycle", "CalcFluxes", "CalcFluxes"]);
        let kernel = report.trace.spans.iter().find(|span| span.label == "[kokkos] CalcFluxes").unwrap();
        let ranks = kernel.ranks.as_ref().unwrap();
        assert_eq!(ranks.each.len(), 8, "{ranks:?} after {} s, {:?}", report.seconds, report.warnings);
        let times = [1, ranks.min_ns, ranks.mean_ns, ranks.max_ns];
        assert!(times.is_sorted(), "{ranks:?} after {} s, {:?}", report.seconds, report.warnings);
        let pressure =
            format!("loop at {}", line_of("hydro/hydro.cpp", "domain.pressure(cell) =").split(':').next().unwrap());
        assert!(
            report
                .trace
                .spans
                .iter()
                .any(|span| span.kind == "loop" && span.name.starts_with(&pressure) && span.count > 8)
        );
        assert!(outcome.stdout.contains("8 ranks") && outcome.stdout.contains("imbalance"), "{}", outcome.stdout);

        let rprofctl = binary("rprofctl");
        let table = sh(outcome.folder.path(), &format!("{} report --format timemory", rprofctl.display()));
        assert!(
            table.lines().any(|line| line.starts_with("| |07>>> ") && line.contains("|_[kokkos] CalcFluxes")),
            "{table}"
        );
        let answers = perfetto::query(
            &outcome,
            &[
                "select count(*) from process where name like 'rank %'",
                "select count(*) from slice where name = '[kokkos] CalcFluxes' and dur >= 0 and depth > 0",
                "select count(*) from process_counter_track where name = 'Kokkos Host'",
                "select count(*) from slice where category = 'sample'",
                "select sum(value) from stats where severity != 'info'",
            ],
        );
        assert_eq!(answers, [8, kernel.count, 8, report.samples.total, 0]);
    }
}
