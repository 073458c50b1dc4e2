"""Which GETs of GitHub's REST API only read. Outside what is published, one can make a token.

The names are those of the GETs in @octokit/openapi 24.0.0, for GitHub and its Enterprise editions.
"""

from netjail.services.messages import Request
from netjail.services.service import Closed
from netjail.text import inert

# Left out: applications, authorizations and manage, which serve logins and a server's own settings.
_ROOTS = """
admin advisories agents app apps assignments classrooms codes_of_conduct emojis enterprise
enterprise-installation enterprises events feeds gists gitignore installation issues licenses
marketplace_listing meta networks notifications octocat organizations orgs rate_limit repos
repositories scim search teams user users versions zen
"""
_PARAMETERS = """
action activity_type actor actor_name actor_name_substring advanced_search advanced_security_product
affects affiliation after ahead_of_job ahead_of_run all anon api_route_substring app_id application
artifact_registry artifact_registry_url assignee assignees author authorization_state base before
branch check_name check_suite_id classification client_ip collab committer content cost_center_id
count created creator creator_id cursor cve_id cwes date_end date_start day devcontainer_path
direction display_name ecosystem environment epss_percentage epss_percentile evaluate_status event
exclude exclude_providers exclude_pull_requests exclude_secret_types excludedAttributes featured
fields filter first ghsa_id has has_parents head head_sha hide_secret include included_metadata
includes_parents invitation_source is_archived is_bypassed is_multi_repo is_publicly_leaked
is_unmatched_only is_withdrawn issue_field_values key labels last last_used_after last_used_before
location login manifest max_timestamp mentioned milestone min_timestamp model modified month name
order organization organization_name orgs outdated owned owner owner_email_hash package package_type
page page_size participating path per per_page permission phrase pr predicate_type product protected
providers published pull_request pulls push_protection q recursive ref relationship repository
repository_id repository_name repository_query request_status requester resolution reviewer role
rule_suite_result runtime_risk s sarif_id scope search_type secret_type severity sha since sku sort
sort_order startIndex state status subject_id subject_name_substring subject_type target_type
targets task team_type threshold_lower_bound threshold_upper_bound time_period timestamp_increment
token_id token_types tool_guid tool_name type until updated user validity visibility
visible_to_organization visible_to_repository year
"""
ROOTS, PARAMETERS = frozenset(_ROOTS.split()), frozenset(_PARAMETERS.split())


def check_read(request: Request) -> None:
    path = f"{request.path}/".removeprefix("/api/v3/").removeprefix("/")
    if path not in ("", "/") and path.partition("/")[0] not in ROOTS:
        why = "only the published REST API can be read with a GET; GraphQL takes a POST"
        raise Closed(request.method, why)
    for name, _ in request.parameters:
        if name.removesuffix("[]") not in PARAMETERS:  # with internal, a codespace gives a token
            why = f"the published REST API has no parameter {inert(name[:40])}; leave it out"
            raise Closed(request.method, why)
