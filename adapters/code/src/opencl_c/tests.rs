use super::translate::translate;

const SAMPLE: &str = include_str!("sample.cl");

#[track_caller]
fn assert_translates(source: &str, expected: &str) {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    assert_eq!(squeeze(&translate(source)), squeeze(expected));
}

#[test]
fn local_variables_are_shared_and_local_pointers_are_not() {
    assert_translates("local int a[4], b;", "__shared__ int a[4], b;");
    assert_translates("__local int *p = (__local int *)q;", "int *p = (int *)q;");
    assert_translates("local float (*rows)[4];", "float (*rows)[4];");
    assert_translates("void f(local int a[4]);", "void f(int a[4]);");
}

#[test]
fn only_program_scope_data_goes_to_constant_memory() {
    assert_translates("constant int a[] = {1};", "__constant__ const int a[] = {1};");
    assert_translates("void f(const __constant int *p);", "void f(const int *p);");
    assert_translates("{ constant int a = 1; }", "{ const int a = 1; }");
}

#[test]
fn literals_are_told_from_calls_and_macro_parameters() {
    assert_translates("return (real4)(a, b);", "return __cl::type<real4>(a, b);");
    assert_translates("#define A (int2)(B)", "#define A __cl::type<int2>(B)");
    for same in ["if (x) (a, b);", "#define F(x) (x, x)", "(float)(f(a, b))", "(void)(a, b);"] {
        assert_translates(same, same);
    }
}

#[test]
fn fields_are_not_swizzles() {
    let source = "struct s { int lo; }; a.lo = p->lo;";
    assert_translates(source, source);
    assert_translates(
        "struct s f() { lo; a.lo; }",
        "struct s f() { lo; a.__get(__cl::part::lo); }",
    );
}

#[test]
fn comments_strings_and_header_names_stay() {
    let source =
        "#include <local/kernel.h>\n// local é \\\n kernel\n/* global */ \"local \\\" new\"";
    assert_eq!(translate(source), source);
}

#[test]
fn every_truncation_keeps_its_lines() {
    for end in 0..SAMPLE.len() {
        let lines = |text: &str| text.matches('\n').count();
        assert_eq!(lines(&translate(&SAMPLE[..end])), lines(&SAMPLE[..end]));
    }
}
