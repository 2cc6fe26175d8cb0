package gce

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/pace"
)

// metadataServer stands in for Google's client, which would read the process's
// environment and retry by itself.
type metadataServer struct {
	host string
	// direct is for the metadata server itself, and http for the issuers of other tokens.
	direct, http *http.Client
	calls        *pace.Caller
}

func newMetadataServer(env cloud.Env) metadataServer {
	// Through HTTP_PROXY, the answer would be the proxy's own identity, in the clear.
	direct := env.Transport(nil)
	if transport, ok := direct.(*http.Transport); ok {
		transport.Proxy = nil
	}
	return metadataServer{
		direct: &http.Client{Transport: direct, Timeout: loginTimeout},
		host:   cmp.Or(env.Getenv("GCE_METADATA_HOST"), "169.254.169.254"),
		http:   &http.Client{Transport: env.Transport(nil), Timeout: loginTimeout},
		calls:  env.Calls,
	}
}

func (m metadataServer) get(ctx context.Context, key string) ([]byte, error) {
	body, err := m.send(ctx, m.direct, "metadata.get", http.MethodGet, "http://"+m.host+"/computeMetadata/v1/"+key, "", http.Header{"Metadata-Flavor": {"Google"}})
	if err != nil {
		return nil, fmt.Errorf("asking the metadata server for %s: %w", key, err)
	}
	return body, nil
}

// send never quotes a reply in its error, as that may hold a secret.
func (m metadataServer) send(ctx context.Context, via *http.Client, action, method, url, body string, header http.Header) ([]byte, error) {
	return pace.Get(ctx, m.calls, pace.Call{Action: action, Limits: loginLimit}, func(ctx context.Context) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		if err != nil {
			return nil, fault.Wrap(fault.Invalid, err)
		}
		request.Header = header
		reply, err := via.Do(request)
		if err != nil {
			return nil, err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return nil, fault.Errorf(loginClass(reply.StatusCode), "HTTP %d", reply.StatusCode)
		}
		return io.ReadAll(io.LimitReader(reply.Body, 1<<20))
	})
}

// token returns that of the instance's service account.
func (m metadataServer) token(ctx context.Context) (*oauth2.Token, error) {
	body, err := m.get(ctx, "instance/service-accounts/default/token")
	if err != nil {
		return nil, err
	}
	var token oauth2.Token
	if json.Unmarshal(body, &token) != nil || token.AccessToken == "" {
		return nil, errors.New("the metadata server's reply holds no token")
	}
	if token.ExpiresIn > 0 {
		token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	}
	return &token, nil
}

// exchange trades the instance's token for the one that token-url gives.
func (m metadataServer) exchange(ctx context.Context, conf *config) (_ *oauth2.Token, err error) {
	tokenExchanges.WithLabelValues().Inc()
	defer func() {
		if err != nil {
			failedTokenExchanges.WithLabelValues().Inc()
		}
	}()
	own, err := m.token(ctx)
	if err != nil {
		return nil, err
	}
	body, err := m.send(ctx, m.http, "token.exchange", http.MethodPost, conf.tokenURL, conf.tokenBody, http.Header{"Authorization": {"Bearer " + own.AccessToken}})
	if err != nil {
		return nil, fmt.Errorf("posting to token-url: %w", err)
	}
	var reply struct {
		AccessToken string    `json:"accessToken"`
		ExpireTime  time.Time `json:"expireTime"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.AccessToken == "" {
		return nil, errors.New("the reply from token-url is not JSON with accessToken and expireTime")
	}
	return &oauth2.Token{AccessToken: reply.AccessToken, Expiry: reply.ExpireTime}, nil
}
