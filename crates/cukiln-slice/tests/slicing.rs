//! What stays and what goes, on small made-up headers.

use cukiln_slice::{LibraryBodies, Options, Origin, Outline, replace_printed, slice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn origin_of(path: &[u8]) -> Origin {
    match path {
        b"system.h" => Origin::System,
        b"toolkit.h" => Origin::Toolkit,
        _ => Origin::User,
    }
}

fn options(relocatable: bool) -> Options<'static> {
    Options { origin_of: &origin_of, relocatable, relaxed_constexpr: false }
}

fn sliced_text(text: &str, relocatable: bool) -> Option<String> {
    slice(text.as_bytes(), &options(relocatable), LibraryBodies::ForCode).map(|it| String::from_utf8(it).unwrap())
}

fn with_header(header: &str, library: &str, user: &str) -> String {
    format!("# 1 \"k.cu\"\n# 1 \"{header}\" 1 3\n{library}\n# 2 \"k.cu\" 2\n{user}\n")
}

/// Words that start with `KEEP` must stay, and those that start with `DROP` must go.
#[track_caller]
fn check_in(header: &str, relocatable: bool, library: &str, user: &str) {
    let text = with_header(header, library, user);
    let slice = sliced_text(&text, relocatable).unwrap();
    let words =
        |text: &str| text.split(|it: char| !it.is_alphanumeric() && it != '_').map(str::to_owned).collect::<Vec<_>>();
    let expected: Vec<_> = words(&text).into_iter().filter(|word| word.starts_with("KEEP")).collect();
    let marks: Vec<_> =
        words(&slice).into_iter().filter(|word| word.starts_with("KEEP") || word.starts_with("DROP")).collect();
    assert_eq!(marks, expected, "\n{slice}");
}

#[track_caller]
fn check(library: &str, user: &str) {
    check_in("system.h", false, library, user);
}

#[test]
fn unused_library_declarations_go_and_user_code_stays() {
    check(
        "inline int DROP1() { return 1; } int DROP2(int); typedef int DROP3; struct DROP4 { int a; };",
        "inline int KEEP() {}",
    );
    check(
        "template <class T, bool = (1 < 2)> struct DROP1 {}; using DROP2 = int; enum DROP3 { a, b }; extern int DROP4;",
        "",
    );
    check(
        "template <class T> requires C<T> && requires(T t) { t; } void DROP1(T) {} template <class> concept DROP2 = true;",
        "",
    );
}

#[test]
fn names_are_followed_through_overloads_enumerators_and_builtins() {
    check(
        "typedef int KEEP1; inline int f(KEEP1) {} inline int f(char KEEP2) {} inline int DROP() { f(1); }",
        "int x = f(1);",
    );
    check("enum KEEP { red, green }; int strlen(const char* KEEP1);", "int x = green + __builtin_strlen(\"\");");
    check(
        "inline void called_by_asm(int KEEP) {} template <class T> int begin(T KEEP1);",
        "asm(\"call called_by_asm\");",
    );
}

#[test]
fn what_acts_without_being_named_stays() {
    check(
        "int KEEP1() { return 1; } static int KEEP2() {} int KEEP3 = 1; int KEEP4(level); int KEEP5(int), other();",
        "",
    );
    check("__attribute__((used)) inline void KEEP1() {} int KEEP2(int) __asm__(\"x\"); enum { KEEP3 };", "");
    check(
        "template <class T> void f(T KEEP1) {} template void f<int>(int KEEP2); template <> void f(char KEEP3) {}",
        "",
    );
    check("template <int N, X<N < 3>* = 0> void KEEP() {} template <class T> void DROP() {}", "");
}

#[test]
fn members_go_unless_they_shape_the_class() {
    let class = "struct C { C(int KEEP1); ~C() { DROP3; } constexpr C() { KEEP2; } virtual void KEEP3(); int KEEP4; int operator+(int KEEP5);\n\
        void used(int KEEP6); void DROP1() {} typedef int DROP2; friend void KEEP7(C); using Base::KEEP8; };\n\
        inline void C::used(int KEEP9) {} inline void C::DROP1() {}";
    check(class, "void f(C c) { c.used(1); }");
    check("template <class T> struct C { void KEEP() {} };", "template struct C<int>;");
}

#[test]
fn a_member_and_its_namesake_in_a_namespace_are_told_apart() {
    let library = |member: &str, free: &str| {
        format!(
            "namespace std {{ struct C {{ void swap(int {member}); }}; inline void C::swap(int {member}) {{}} void swap(char {free}); }}\n\
            namespace alias = std; constexpr int by_class() {{ C::swap(1); }} constexpr int by_alias() {{ alias::swap(1); }}\n\
            constexpr int at_the_top() {{ return ::swap(1); }}"
        )
    };
    for (body, member, free) in [
        ("c.swap(1);", "KEEP1", "DROP"),
        ("(&c)->swap(1);", "KEEP1", "DROP"),
        ("by_class();", "KEEP1", "DROP"),
        ("std::swap(1);", "DROP", "KEEP2"),
        ("int swap = 1;", "DROP", "KEEP2"),
        ("c.swap < 1;", "KEEP1", "KEEP2"),
        ("by_alias();", "KEEP1", "KEEP2"),
        ("at_the_top();", "KEEP1", "KEEP2"),
        ("struct D : std::C { D() { swap(1); } };", "KEEP1", "KEEP2"),
    ] {
        check(&library(member, free), &format!("void f(std::C c) {{ {body} }}"));
    }
}

#[test]
fn an_extern_template_waits_only_for_the_templates_that_it_names() {
    let library = "template <class T> struct S { template <class U> void put(U); }; template <class T> struct Rare {};\n\
        typedef S<char> unnamed; extern template void unnamed::put(int KEEP); extern template void unnamed::put(Rare<int> DROP);";
    check(library, "void f(S<char> s) { s.put(1); }");
}

#[test]
fn a_precompiled_body_becomes_a_trap_unless_the_user_names_its_class() {
    let library = "template <class C> struct stream { void put(); void get(); }; typedef stream<char> out;\n\
        template <class C> void stream<C>::put()\n{\nPRECOMPILED;\n}\n\
        template <class C> inline void stream<C>::get()\n{\nINLINE;\n}\n\
        template <class C> void operator<<(stream<C>&, C)\n{\nFREE;\n}\nextern template class stream<char>;";
    let sliced = |class: &str| {
        let text = with_header("system.h", library, &format!("void f({class} s) {{ s.put(); s.get(); }}"));
        let slice = String::from_utf8(slice(text.as_bytes(), &options(false), LibraryBodies::Always).unwrap()).unwrap();
        ["{ C::__hidden_by_cukiln;\n", "PRECOMPILED", "INLINE", "FREE"].map(|part| slice.contains(part))
    };
    assert_eq!(sliced("out"), [true, false, true, true]);
    assert_eq!(sliced("stream<long>"), [false, true, true, true]);
}

#[test]
fn a_device_pass_loses_only_the_numbers_of_the_toolkits_plain_host_tables() {
    let is_emptied = |header: &str, head: &str, last: &str| {
        let table = format!("{head} = {{ {} {last} }};", "77, ".repeat(600));
        !sliced_text(&with_header(header, &table, ""), false).unwrap().contains("77")
    };
    assert!(is_emptied("toolkit.h", "inline int table[601]", "1"));
    assert!(!is_emptied("toolkit.h", "inline int table[601]", "f()"));
    assert!(!is_emptied("user.h", "inline int table[601]", "1"));
    for head in ["int table[]", "const int table[601]", "__attribute__((device)) int table[601]", "C table[601]"] {
        assert!(!is_emptied("toolkit.h", head, "1"), "{head}");
    }
}

#[test]
fn a_system_function_loses_its_body_unless_the_device_may_need_it() {
    let library =
        "inline int f() { DROP; } constexpr int g() { KEEP1; } inline auto h() { KEEP2; } inline int i() { KEEP3; }";
    check(library, "__attribute__((device)) int i(); int all = f() + g() + h();");
    let kernel = "template <class T> __attribute__((global)) void k(T) {}";
    check(
        "template <class F> void each(F) { DROP; }",
        &format!("{kernel} void f() {{ each([](int x) {{ k(x); }}); }}"),
    );
    check(
        "template <class F> void each(F) { KEEP; }",
        &format!("{kernel} void f() {{ each([](auto x) {{ k(x); }}); }}"),
    );
}

#[test]
fn a_system_function_keeps_its_body_if_host_code_can_hand_it_a_template_for_the_device() {
    let functor = "template <class T> struct F { __attribute__((device)) void operator()(T) {} };\n\
        __attribute__((global)) void k() { F<int>{}(1); [](auto) {}(1); } void f() { each(1); k(); }";
    let with = |mark: &str, more: &str| {
        let library = format!("template <class T> struct hash; template <class T> void each(T) {{ {mark}; swap; }}");
        check(&library, &format!("{functor} {more}"));
    };
    with("DROP", "");
    with("DROP", "using G = int; struct H : F<int> {}; __attribute__((device)) F<int> make() { return H{}; }");
    with("KEEP", "void g() { each(F<int>{}); }");
    with("KEEP", "struct H : F<int> {}; H h;");
    with("DROP", "using G = F<int>; template <class T> void never() { each(G{}); }");
    with("KEEP", "using G = F<int>; template <class T> void once() { each(G{}); } template void once<int>();");
    with("DROP", "template <> struct F<char> { int n; __attribute__((device)) void run() { F<int>{}(1); } };");
    with("KEEP", "struct Unused { void run() { each(F<int>{}); } };");
    with("KEEP", "template <> struct F<char> { void run() { each(F<int>{}); } };");
    with("KEEP", "__attribute__((device)) F<int> make() { return {}; } decltype(make()) made;");
    with("KEEP", "__attribute__((device)) auto make() { return F<int>{}; }");
    with("KEEP", "__attribute__((device)) __attribute__((host)) void both() { F<int> f; }");
    with("KEEP", "__attribute__((device)) F<int> swap(int) { return {}; }");
    with("KEEP", "template <> struct hash<int> : F<int> {};");
}

#[test]
fn a_pass_that_checks_for_warnings_keeps_bodies_that_can_instantiate_the_users_code() {
    let is_kept = |user: &str| {
        let text = with_header("system.h", "template <class T> void each(T) { BODY; swap; }", user) + "int x = each;";
        let options = options(false);
        let keeps =
            |wanted| str::from_utf8(&slice(text.as_bytes(), &options, wanted).unwrap()).unwrap().contains("BODY");
        assert!(keeps(LibraryBodies::Always) && !keeps(LibraryBodies::ForCode), "{user}");
        keeps(LibraryBodies::ForWarnings)
    };
    let class = "template <class T> struct F { F(); }; template <class T> F<T>::F() {} typedef F<int> G;";
    assert!(!is_kept(class) && is_kept(&format!("{class} G g;")));
    assert!(!is_kept("template <class T> void own(T) {} struct S { void f() { for (auto i : all) own(i); } };"));
    let both = "inline __attribute__((host)) __attribute__((device)) void both() {} void f() { both(); }";
    assert!(!is_kept(both) && is_kept(&format!("{both} struct S {{ ~S() {{ both(); }} }};")));
    assert!(is_kept("template <class T> void swap(T) {}"));
    assert!(is_kept("struct { template <class T> void operator()(T) {} } functor;"));
    assert!(is_kept("struct S { void operator()(const auto&) {} };"));
    assert!(is_kept("void f() { each([](auto) {}); }"));
}

#[test]
fn the_runtime_leaves_a_trace_only_of_calls_from_the_device() {
    let is_kept = |function: &str| {
        let runtime = "extern __attribute__((host)) int cudaFree(void*);\n\
            static inline __attribute__((device)) int cudaFree(void* p) { return __cudaCDP2Free(p); }";
        let user = format!("{function} struct B {{ ~B() {{ release(); }} }}; void f() {{ drop(B{{}}); }}");
        let text = with_header("system.h", "template <class T> void drop(T) { BODY; }", "")
            + &with_header("toolkit.h", runtime, &user);
        sliced_text(&text, false).unwrap().contains("BODY")
    };
    assert!(!is_kept("inline void release() { cudaFree(0); }"));
    assert!(is_kept("inline __attribute__((host)) __attribute__((device)) void release() { cudaFree(0); }"));
    assert!(is_kept("inline __attribute__((host)) __attribute__((device)) void release() { call(&cudaFree); }"));
}

#[test]
fn a_function_template_waits_for_its_class_but_a_qualified_name_is_always_found() {
    let library = "template <class T> struct A {}; template <class T> struct B {};\n\
        template <class T> void swap(A<T>& FIRST); template <class T> void swap(B<T>& DROP);";
    check(&library.replace("FIRST", "DROP1"), "void f(int a) { swap(a); }");
    check(&library.replace("FIRST", "KEEP"), "void f(int a) { ::swap(a); }");
}

#[test]
fn an_outline_ignores_only_functions_that_cannot_reach_the_device() {
    let hash = |user: &str| {
        let text =
            with_header("system.h", "", &format!("template <int N> __attribute__((global)) void k() {{}} {user}"));
        Outline::of(text.as_bytes(), &options(false), false).unwrap().hash
    };
    assert_eq!(hash(""), hash("\n\nint f() { return 1; } __attribute__((device)) inline int g() { return 2; }"));
    assert_eq!(
        hash("int f() { return 1; } void g() { k<1>(f()); }"),
        hash("int f() { return 2; } void g() { k<1>(f()); }")
    );
    let changes = [
        "void g() { k<X>(); }",
        "constexpr int f() { return X; } void g() { k<f()>(); }",
        "__attribute__((device)) int f() { return X; }",
        "struct S { template <int N> void go() { k<N>(); } }; S& get(); void g() { get().go<X>(); }",
        "const char* name = \"a X\";",
        "int x = 1 + +X;",
    ];
    changes.iter().for_each(|text| assert_ne!(hash(&text.replace('X', "1")), hash(&text.replace('X', "2")), "{text}"));
    assert_ne!(hash("int x = a + +b;"), hash("int x = a ++b;"));
}

#[test]
fn an_operator_on_a_plain_class_waits_unless_something_else_converts_to_it() {
    let with = |constructor: &str, mark: &str| {
        format!("struct Raw {{}}; struct C {{ {constructor} }}; inline bool operator==(const C& {mark}, const C&) {{}}")
    };
    check(&with("explicit C(Raw); C(int, int);", "DROP"), "Raw raw;");
    check(&with("C(float); C(const Raw&);", "DROP"), "");
    check(&with("C(float); C(const Raw&);", "KEEP"), "Raw raw;");
    check(&with("template <class T> C(T);", "KEEP"), "");
    check(&with("C(const char*, int = 0);", "KEEP"), "");
}

#[test]
fn an_operator_waits_for_its_class_only_if_that_is_deduced() {
    let class = "template <class T> struct Box {};";
    check(&format!("{class} template <class T> bool operator==(const Box<T>& DROP, int);"), "");
    check(&format!("{class} template <class T> bool operator==(const Box<T>& KEEP, int);"), "Box<int> box;");
    check(&format!("{class} template <class T> int operator-(T, Box<char> KEEP);"), "");
    check(
        "inline int operator\"\"ms(unsigned long long KEEP) {} inline int operator\"\"h(unsigned long long DROP) {}",
        "int h = 5ms;",
    );
}

#[test]
fn a_specialisation_waits_for_its_class_but_not_for_an_alias() {
    let library = "template <class> struct hash; struct Rare {}; typedef long size;\n\
        template <> struct hash<Rare> { int DROP; }; template <> struct hash<size> { int KEEP; };";
    check(library, "hash<long> h;");
}

#[test]
fn unused_toolkit_code_that_leads_to_a_kernel_stays() {
    let library = "template <class T> __attribute__((global)) void kernel(int KEEP1) {}\n\
        template <class T> void launch(T KEEP2) { kernel<T>; } inline void KEEP3() { launch(1); }\n\
        template <class T> void DROP() { launch(1); }";
    check_in("toolkit.h", false, library, "");
    check_in("toolkit.h", true, "inline int KEEP() { static int calls; } inline int DROP() {}", "");
    check_in("toolkit.h", false, "inline int DROP() { static int calls; }", "");
}

#[test]
fn pragmas_stay_or_go_with_their_declaration() {
    check("struct DROP {\n#pragma pack(KEEP)\n};\n#pragma nv_exec_check_disable DROP1\ninline void DROP2() {}", "");
    check("#pragma unknown KEEP\ninline void KEEP1() {}", "");
}

#[test]
fn kept_tokens_keep_their_lines_and_columns() {
    let library = format!("inline int a() {{ R\"x(\n)\")x\"; }} int b = 1;{}int c = 2;", "\n".repeat(20));
    let expected = "# 1 \"k.cu\"\n# 1 \"system.h\" 1 3\n                     \n         int b = 1;\n# 22 \"system.h\" 3\nint c = 2;\n# 2 \"k.cu\" 2\n";
    assert_eq!(sliced_text(&with_header("system.h", &library, ""), false).unwrap(), expected);
}

#[test]
fn texts_that_differ_only_in_dropped_code_give_equal_slices() {
    let slice = |library| sliced_text(&with_header("system.h", library, "int x;"), false);
    assert_eq!(slice("inline void a() {}\n\n\nint kept;"), slice("# 3 \"system.h\" 3\ninline void b() {}\nint kept;"));
}

#[test]
fn a_number_is_replaced_only_where_nothing_but_printf_can_see_it() {
    let prints = "void say(int line, const int arch) { printf(\"%d %d\", line, arch); (void)(say); }";
    // `@` is replaced, and `800` is not.
    for code in [
        "void f() { if (x) printf(\"%d %d\", @, 800 + 1); g(1, 800); }",
        "PRINTS void f() { say(800, @); if (x) say(2, @); else say(3, @); }",
        "PRINTS void f() { say(1, 800); say(2, 3); }",
        "PRINTS void say(int, int, int); void f() { say(1, 800); }",
        "PRINTS void f(Callback say) { say(1, 800); }",
        "PRINTS void f() { say(a < b, c > d, 800); int column = __builtin_COLUMN(); }",
        "void say(int, int arch) { if (arch > 1) printf(\"%d\", arch); } void f() { say(1, 800); }",
        "void say(int, char arch) { printf(\"%d\", arch); } void f() { say(1, 800); }",
        "struct Log { void printf(const char*, int); void f() { printf(\"%d\", 800); } };",
    ] {
        let text = with_header("system.h", "int printf(const char*, ...);", &code.replace("PRINTS", prints));
        let replaced = replace_printed(text.replace('@', "800").as_bytes(), &options(false), "800", "12345");
        let expected = text.contains('@').then(|| text.replace('@', "12345"));
        assert_eq!(replaced.map(|it| String::from_utf8(it).unwrap()), expected, "{code}");
    }
}

const PIECES: &str = "template < > ( ) { } [ ] ; , : :: = * & ~ ... a b C struct enum typedef using namespace extern inline operator \
    requires public int 1 \"s\" __attribute__ global static \n#pragma\tunroll\n \n#\t9\t\"toolkit.h\"\n ' R\"( /* -> concept decltype";

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_sliced_or_refused_and_user_code_stays(
        groups in prop::collection::vec((prop::collection::vec(prop::sample::select(PIECES.split(' ').collect::<Vec<_>>()), 0..7), 0..5usize), 0..8),
    ) {
        let wrap = |(pieces, kind): &(Vec<&str>, usize)| {
            let plain = pieces.iter().filter(|piece| *kind == 4 || !"(){}[]'R\"(/*".contains(**piece));
            let (open, close) = [("", ""), ("(", ")"), ("{", "}"), ("", ";"), ("", "")][*kind];
            format!("{open} {} {close} ", plain.copied().collect::<Vec<_>>().join(" "))
        };
        let soup: String = groups.iter().map(wrap).collect();
        if let Some(slice) = sliced_text(&with_header("system.h", &soup, "inline void own() {}"), true) {
            prop_assert_eq!(slice.lines().last(), Some("inline void own() {}"));
        }
    }
}
