//! The share of code that tests have covered, where the output states one figure for the whole.

/// In percent: lines where the tool gives them, else statements.
pub fn coverage(output: &str) -> Option<f64> {
    let totals = [
        // cargo-llvm-cov, whose third figure is for lines; coverage.py.
        pattern!(r"(?m)^TOTAL\s(?:[^%\n]*%){2}[^%\n]*\s([\d.]+)%"),
        pattern!(r"(?m)^TOTAL\s[^%\n]*\s([\d.]+)%$"),
        // Istanbul, which Jest and Vitest use; node --test; tarpaulin; `go tool cover`.
        pattern!(r"(?m)^All files *\|(?:[^|\n]*\|){3} *([\d.]+)"),
        pattern!(r"(?m)^[#ℹ] all files *\| *([\d.]+)"),
        pattern!(r"(?m)^([\d.]+)% coverage, "),
        pattern!(r"(?m)^total:\s+\(statements\)\s+([\d.]+)%"),
    ];
    // `go test` gives one figure for each package, and they can't be added up.
    let of_packages: Vec<_> =
        pattern!(r"(?m)^ok .*coverage: ([\d.]+)% of statements").captures_iter(output).collect();
    let total = totals.into_iter().find_map(|total| total.captures_iter(output).last());
    total.as_ref().or(of_packages.first().filter(|_| of_packages.len() == 1))?[1].parse().ok()
}
