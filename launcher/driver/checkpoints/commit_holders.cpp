#include "launcher/driver/checkpoints/commit_holders.hpp"

namespace hvdrun {
namespace {

/// An agent may wait one second for the wanted commit.
constexpr std::chrono::seconds kSurveyTimeout{2};

}  // namespace

protocol::Stamp CommitOffers::newest() const {
  protocol::Stamp newest;
  for (const auto& [host, offer] : by_host) newest = std::max(newest, offer.newest);
  return newest;
}

std::optional<protocol::CommitChoice> CommitOffers::choose() const {
  std::vector<std::vector<protocol::HeldCommit>> commits(by_host.empty() ? 0 : by_host.rbegin()->first + 1);
  for (const auto& [host, offer] : by_host) commits[host] = offer.commits;
  return protocol::choose_commit(commits);
}

std::vector<int> CommitHolders::hosts() const {
  std::vector<int> hosts;
  hosts.reserve(reads_.size());
  for (const auto& entry : reads_) hosts.push_back(entry.first);
  return hosts;
}

void CommitHolders::forget(int host) {
  if (auto lost = reads_.extract(host)) {
    for (Read& read : lost.mapped()) fail(std::move(read));
  }
  silent_.erase(host);
  for (auto& [id, survey] : surveys_) {
    survey.awaited.erase(host);
    survey.offers.by_host.erase(host);
    mailbox_.post([this, own = id] { conclude_if_answered(own); });
  }
}

void CommitHolders::survey(wire::CommitSurvey survey, bool awaits_silent,
                           std::function<void(const CommitOffers&)> done) {
  survey.id = ++last_id_;
  Survey& open = surveys_[survey.id];
  open.done = std::move(done);
  open.timer = std::make_unique<Timer>(loop_);
  for (const int host : hosts()) {
    if (awaits_silent || !silent_.contains(host)) open.awaited.insert(host);
    send(host, survey);
  }
  open.timer->after(kSurveyTimeout, [this, id = survey.id] {
    silent_.merge(std::exchange(surveys_.at(id).awaited, {}));
    mailbox_.post([this, id] { conclude_if_answered(id); });
  });
  mailbox_.post([this, id = survey.id] { conclude_if_answered(id); });
}

void CommitHolders::on(int host, wire::CommitOffer offer) {
  silent_.erase(host);
  const std::uint32_t id = offer.id;
  if (!surveys_.contains(id) || !reads_.contains(host)) return;
  surveys_.at(id).awaited.erase(host);
  surveys_.at(id).offers.by_host[host] = std::move(offer);
  conclude_if_answered(id);
}

void CommitHolders::conclude_if_answered(std::uint32_t id) {
  if (!surveys_.contains(id) || !surveys_.at(id).awaited.empty()) return;
  Survey survey = std::move(surveys_.extract(id).mapped());
  survey.offers.lacks_some = survey.offers.by_host.size() < reads_.size();
  survey.done(survey.offers);
}

void CommitHolders::read(int host, const protocol::ChunkQuery& query, std::function<void(protocol::Chunk)> done) {
  if (!reads_.contains(host)) return fail({query, std::move(done)});
  reads_.at(host).emplace_back(query, std::move(done));
  send(host, query);
}

void CommitHolders::on(int host, protocol::Chunk chunk) {
  if (!reads_.contains(host) || reads_.at(host).empty()) return;
  const Read read = std::move(reads_.at(host).front());
  reads_.at(host).pop_front();
  chunk.query = read.first;
  read.second(std::move(chunk));
}

void CommitHolders::fail(Read read) {
  mailbox_.post([own = std::move(read)] { own.second({own.first, "", "the host that held it is lost"}); });
}

}  // namespace hvdrun
