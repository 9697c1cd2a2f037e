//! Picks out the options that belong to a remote cache or executor. `cukiln-remote` reads their values.

use crate::Problem;

/// Bazel's, of which some mean nothing to cukiln. None of them changes an output.
const SWITCHES: &str = "remote_accept_cached remote_cache_async remote_cache_compression remote_download_all \
    remote_download_minimal remote_download_toplevel remote_local_fallback remote_upload_local_results \
    remote_verify_downloads";
const WITH_VALUE: &str = "remote_build_event_upload remote_bytestream_uri_prefix remote_cache remote_cache_header \
    remote_default_exec_properties remote_download_outputs remote_download_regex remote_download_symlink_template \
    remote_downloader remote_downloader_header remote_exec_header remote_execution_priority remote_executor \
    remote_grpc_log remote_header remote_instance_name remote_local_fallback_strategy remote_max_connections \
    remote_print_execution_messages remote_result_cache_priority remote_retries remote_retry_max_delay remote_timeout \
    tls_authority_override tls_certificate tls_client_certificate tls_client_key";

/// The option's name and value, if it is one of them. A value that is not joined is the next word.
pub(crate) fn take<'w>(
    name: &str,
    joined: Option<&str>,
    rest: &mut impl Iterator<Item = &'w String>,
) -> Result<Option<(String, String)>, Problem> {
    let (bare, is_negated) = name.strip_prefix("no").map_or((name, false), |bare| (bare, true));
    if !bare.starts_with("remote_") && !bare.starts_with("tls_") {
        return Ok(None);
    }
    let is_in = |names: &str, name| names.split_whitespace().any(|known| known == name);
    let value = match joined {
        Some(_) if is_negated => return Err(Problem::new(format!("`--{name}` takes no value"))),
        _ if is_in(SWITCHES, bare) => joined.map_or_else(|| (!is_negated).to_string(), str::to_owned),
        _ if is_in(WITH_VALUE, name) => {
            let value = joined.map(str::to_owned).or_else(|| rest.next().cloned());
            value.ok_or_else(|| Problem::new(format!("`--{name}` needs a value")))?
        }
        _ => {
            let known = SWITCHES.split_whitespace().chain(WITH_VALUE.split_whitespace());
            return Err(Problem::new(format!("the option `--{name}` is not supported")).suggest(bare, known));
        }
    };
    // The token would be taken for a target, and be shown in the error about that.
    let lost_its_token = ["=bearer", "=basic"].iter().any(|scheme| value.to_ascii_lowercase().ends_with(scheme));
    if bare.ends_with("_header") && lost_its_token {
        return Err(
            Problem::new(format!("`--{name}` has no token")).hint("put quotes around a value with a space in it")
        );
    }
    Ok(Some((bare.to_owned(), value)))
}

#[cfg(test)]
mod tests {
    use crate::Options;

    fn read(args: &str) -> anyhow::Result<Options> {
        Options::read("/nonexistent".as_ref(), "build", &args.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn only_an_option_with_a_value_takes_the_next_word() {
        let options =
            read("--remote_cache host:1 --noremote_accept_cached :a --remote_download_all :b --remote_header=a=b")
                .unwrap();
        let pairs: Vec<_> = options.remote.iter().map(|(name, value)| format!("{name} {value}")).collect();
        let meant =
            ["remote_cache host:1", "remote_accept_cached false", "remote_download_all true", "remote_header a=b"];
        assert_eq!(pairs, meant);
        assert_eq!(options.words, [":a", ":b"]);
    }

    #[test]
    fn a_slip_is_refused_without_its_value() {
        for args in [
            "--remote_heder=key=s3cret",
            "--noremote_cache",
            "--noremote_header=s3cret",
            "--remote_header=a=Bearer s3cret",
            "--remote_cache",
        ] {
            assert!(!format!("{:?}", read(args).unwrap_err()).contains("s3cret"), "{args}");
        }
    }
}
