//! What is known not to work in a configuration. Such a case counts as skipped, never as passed.

use super::report::Verdict;

struct Known {
    /// The start of the configurations' names.
    rows: &'static str,
    /// The starts of the cases' names.
    cases: &'static [&'static str],
    reason: &'static str,
}

/// These run and must fail, so that an entry goes when its cause does.
const FAILURES: &[Known] = &[
    Known {
        rows: "opencl/oclgrind",
        cases: &[
            "driver::forms::a_binary_that_does_not_fit_is_passed_over",
            "driver::forms::bytes_of_the_wrong_kind",
        ],
        reason: "Oclgrind reports each binary that it refuses as an error",
    },
    Known {
        rows: "opencl/oclgrind",
        cases: &[
            "driver::opencl_c::expressions::integers",
            "driver::opencl_c::expressions::conversions_loads_and_stores",
            "driver::opencl_c::work_groups::functions_of_opencl_2",
        ],
        reason: "Oclgrind lacks `ctz`, and gets `convert_int_rtn` and a vector's `clamp` wrong",
    },
    Known {
        rows: "opencl/oclgrind",
        cases: &[
            "kernel::compile_errors_hold_the_log",
            "kernel::missing_kernels",
            "driver::cuda_cpp::opencl_c_includes_beside_its_file",
        ],
        reason: "Oclgrind reports the failed call that the case provokes, and a report fails a case",
    },
    Known {
        rows: "opencl/rusticl",
        cases: &["driver::opencl_c::expressions::maths"],
        reason: "Mesa cannot link the kernel with Debian's libclc: `nir_shader not fully linked`",
    },
    Known {
        rows: "level-zero/old-loader",
        cases: &["command_buffer::describes_itself"],
        reason: "an old loader's streams cannot run a list, so the list is bridged and has no handle",
    },
];

/// These do not run: they would hang, take too long, or fail only now and then.
const LEFT_OUT: &[Known] = &[];

/// Runs a case, if it should run, and holds its verdict against the lists.
pub fn judge(row: &str, case: &str, run: impl FnOnce() -> Verdict) -> Verdict {
    match reason(LEFT_OUT, row, case) {
        Some(reason) => Verdict::Skipped(reason.into()),
        None => expecting(reason(FAILURES, row, case), run()),
    }
}

fn reason(list: &[Known], row: &str, case: &str) -> Option<&'static str> {
    let covers = |known: &&Known| {
        row.starts_with(known.rows) && known.cases.iter().any(|start| case.starts_with(start))
    };
    list.iter().find(covers).map(|known| known.reason)
}

fn expecting(failure: Option<&str>, verdict: Verdict) -> Verdict {
    match (failure, verdict) {
        (Some(reason), Verdict::Failed(_)) => Verdict::Skipped(format!("known failure: {reason}")),
        (Some(reason), Verdict::Passed) => {
            Verdict::Failed(format!("passed, but is listed as a known failure: {reason}"))
        }
        (_, verdict) => verdict,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_failure_must_fail() {
        let failed = || Verdict::Failed("wrong".into());
        assert_eq!(expecting(Some("why"), failed()), Verdict::Skipped("known failure: why".into()));
        assert!(matches!(expecting(Some("why"), Verdict::Passed), Verdict::Failed(_)));
        assert_eq!(expecting(None, failed()), failed());
    }

    #[test]
    fn an_entry_covers_only_its_rows_and_cases() {
        let list = [Known { rows: "opencl/pocl", cases: &["a::b"], reason: "why" }];
        assert_eq!(reason(&list, "opencl/pocl/native", "a::b/recorded"), Some("why"));
        assert_eq!(reason(&list, "host/native", "a::b/recorded"), None);
        assert_eq!(reason(&list, "opencl/pocl/native", "a::c"), None);
    }

    #[test]
    fn every_entry_names_a_case() {
        let cases = cmdgraph_e2e::all();
        for start in FAILURES.iter().chain(LEFT_OUT).flat_map(|known| known.cases) {
            assert!(cases.iter().any(|case| case.name.starts_with(start)), "no case is {start}");
        }
    }
}
