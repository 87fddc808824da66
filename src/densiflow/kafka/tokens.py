"""Tokens for Amazon MSK, from AWS's signer. librdkafka gets those of an OAuth issuer by itself."""

from densiflow.errors import DensiflowError


def aws_token(region: str) -> tuple[str, float]:
    """A token, and when it expires by the wall clock."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise DensiflowError(
            "AWS_MSK_IAM needs AWS's signer: install densiflow with its extra `aws`"
        ) from None
    try:
        token, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except AttributeError:  # How the signer meets the absence of credentials.
        raise DensiflowError(
            "AWS_MSK_IAM finds no AWS credentials in variables, a profile or a role"
        ) from None
    except Exception as error:  # botocore has a kind for each source of credentials.
        raise DensiflowError(f"cannot get AWS credentials: {error}") from None
    return token, expiry_ms / 1000
